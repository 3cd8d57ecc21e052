# What tests the chart, the dashboard and the archive. `./run test` installs it into .env/deploy-test.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4.2
  - kubernetes-server=1.34
  - etcd=3.4
  - prometheus=2.34
  - bubblewrap=0.11
  - openssl=3
