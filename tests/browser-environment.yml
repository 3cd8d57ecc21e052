# The browser in which the chat page is tested. `./run test --full` installs it into .env/browser.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - firefox=157
  - geckodriver=0.37
  # Firefox's package does not ask for what it needs of the system.
  - gtk3=3.24
  - alsa-lib=1.2
  - dbus=1.16
  - fonts-conda-ecosystem
  - python=3.12
  - pytest=9.1
  - psutil=7.2
  - pip
  - pip:
      - selenium==4.50.0
      # For the harness.
      - grpcio==1.86.1
      - grpcio-tools==1.86.1
