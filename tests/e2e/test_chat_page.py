"""The page at /chat, in Firefox. These need the browser's environment."""

import os
import re
import sys
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from harness import Server, wait_until, web, write_tiny_config

pytestmark = pytest.mark.full

KEY = "the-key"
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
TEMPLATE += "{% if enable_thinking %}<think>{% endif %}"
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script> ![a](x) [b](x) 東京'
LETTERS = {"allowed_token_ids": list(b"abc "), "thinking_token_budget": None}  # It never ends.

# The model is random. So the test adds fields to the page's requests, such as a grammar that
# dictates the answer, and keeps the bodies. It also has a second model listed.
INTERCEPT = """
const fetchAsUsual = window.fetch;
Object.assign(window, { sent: [], fields: {}, violations: [] });
document.addEventListener("securitypolicyviolation", (e) => violations.push(e.violatedDirective));
window.fetch = async (url, options) => {
  if (options?.body) {
    sent.push(JSON.parse(options.body));
    options = { ...options, body: JSON.stringify({ ...sent.at(-1), ...fields }) };
  }
  const response = await fetchAsUsual(url, options);
  if (!response.ok || !url.endsWith("/v1/models") || !window.secondModel) return response;
  return Response.json({ data: [...(await response.json()).data, { id: secondModel }] });
};
"""


def open_firefox():
    programs = Path(sys.executable).parent
    options = webdriver.FirefoxOptions()
    options.binary_location = str(programs / "FirefoxApp/firefox")
    options.add_argument("--headless")
    # It can reach no host by name, such as those of its maker.
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    os.environ["SE_OFFLINE"] = "true"  # Selenium fetches no driver, and reports no statistics.
    os.environ["no_proxy"] = "localhost,127.0.0.1"  # For Selenium's own calls to the driver.
    variables = {"LD_LIBRARY_PATH": str(programs.parent / "lib"), "HOME": str(Path.home())}
    service = webdriver.FirefoxService(str(programs / "geckodriver"), env=variables)
    return webdriver.Firefox(options, service)


@pytest.fixture(scope="module")
def browser():
    with open_firefox() as firefox:
        yield firefox


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_tiny_config(folder, eos_token_id=0, max_position_embeddings=65536)
    flags = ("--load-format", "dummy", "--quantize", "int4", "--chat-template", TEMPLATE)
    with Server(folder, *flags, "--api-key", KEY, "--served-model-name", "<b>tiny") as server:
        yield server


class Page:
    def __init__(self, browser, url):
        browser.get(url)
        self.browser = browser
        self.run = browser.execute_script
        self.run(INTERCEPT)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def wait_for(self, selector, pattern):
        wait_until(lambda: re.search(pattern, "\n".join(self.texts(selector))), pattern)

    def give_key(self, key):
        wait_until(self.find("#key").is_displayed, "it asks for a key")
        self.find("#key").send_keys(key, Keys.ENTER)

    def send(self, text, **fields):
        # A random model that begins to reason never ends.
        self.run("window.fields = arguments[0]", {"thinking_token_budget": 0} | fields)
        self.find("#message").send_keys(text, Keys.ENTER)

    def wait_for_end(self):
        wait_until(self.find("#send").is_displayed, "the answer has ended")

    def ask(self, text, **fields):
        self.send(text, **fields)
        self.wait_for_end()


@pytest.fixture
def locked_page(browser, server):
    page = Page(browser, f"{server.url}/chat/")
    yield page
    page.run("sessionStorage.clear()")


@pytest.fixture
def page(locked_page):
    locked_page.give_key(KEY)
    locked_page.wait_for("#formats", "weights")
    return locked_page


def test_it_asks_for_the_key_and_then_shows_the_model_and_its_formats(locked_page, server):
    locked_page.give_key("wrong")
    locked_page.wait_for("#key-error", "The API key is wrong")
    locked_page.give_key(KEY)
    locked_page.wait_for("#formats", "weights")
    page = Page(locked_page.browser, f"{server.url}/chat")  # The tab keeps the key.
    page.wait_for("#formats", "weights")
    assert page.texts("#formats li") == ["int4 weights", "int8 cache", "65,536 tokens", "cpu"]
    assert page.find("h1").text == "<b>tiny" and not page.find("#models").is_displayed()
    assert page.run("return localStorage.length + document.cookie.length") == 0


def test_a_conversation_with_its_settings_and_speed(page):
    page.find("#open-settings").click()
    page.find("#system").send_keys("Be brief.")
    page.find("#temperature").send_keys("0")
    page.find("#max-tokens").send_keys("300", Keys.ESCAPE)
    page.ask("One", guided_choice=["Yes"])
    page.find("#message").send_keys("Two", Keys.SHIFT, Keys.ENTER)
    page.ask("lines", **LETTERS)
    body = page.run("return sent.at(-1)")
    assert [(message["role"], message["content"]) for message in body["messages"]] == [
        ("system", "Be brief."),
        ("user", "One"),
        ("assistant", "Yes"),
        ("user", "Two\nlines"),
    ]
    assert (body["temperature"], body["max_tokens"]) == (0, 300)
    figures = r"300 tokens · [\d.]+ tokens/s · first after [\d.]+ s · cut off by the token limit"
    assert re.fullmatch(figures, page.texts(".figures")[-1])
    page.find("#new-chat").click()
    page.ask("Three", guided_choice=["No"])
    assert page.texts(".question, .text") == ["Three", "No"]
    assert len(page.run("return sent.at(-1).messages")) == 2


def test_an_answer_streams_until_it_is_stopped(page, server):
    page.send("Go on", **LETTERS)
    page.wait_for(".text", "[abc]")
    assert web.metrics(server)["tgi_batch_current_size"] == 1
    page.find("#stop").click()
    page.wait_for(".figures", "stopped")
    server.wait_for_log("outcome=CANCELLED key=default")
    page.ask("And now?", guided_choice=["Done"])
    assert page.texts(".text")[-1] == "Done"


def test_reasoning_is_folded(page):
    page.ask("Why?", reasoning_effort="low", thinking_token_budget=30, guided_choice=["Because"])
    assert page.texts(".text") == ["Because"] and page.texts(".reasoning") != [""]
    assert not page.find(".reasoning").is_displayed()
    page.find("summary").click()
    assert page.find(".reasoning").is_displayed()


def test_markup_stays_text(page, server):
    page.ask(MARKUP, guided_choice=[f"{MARKUP}\n```html\n<i>a</i>\n```\n**<u>** `<s>`"])
    assert page.texts(".question") == [MARKUP]
    assert page.texts(".text > *") == [MARKUP, "<i>a</i>", "<u> <s>"]
    tags = page.run("return [...document.querySelectorAll('.text *')].map((e) => e.localName)")
    assert tags == ["p", "pre", "p", "strong", "code"]
    assert page.run("return [window.ran, violations]") == [None, []]
    loaded = page.run("return performance.getEntriesByType('resource').map((e) => e.name)")
    paths = {url.removeprefix(server.url) for url in loaded}
    assert paths == {"/v1/models", "/info", "/v1/chat/completions"}


def test_the_policy_would_stop_markup_that_got_in(page, server):
    page.run("new Image().src = arguments[0]", f"{server.url}/health")
    page.run("try { document.body.innerHTML = '<b>' } catch {}")
    wanted = ["img-src", "require-trusted-types-for"]
    wait_until(lambda: sorted(page.run("return violations")) == wanted, "both are refused")


def test_a_refused_question_comes_back_with_the_cause(page):
    page.ask("Hello", temperature=3)
    assert "`temperature` must be from 0 to 2" in page.find("#notice").text
    assert page.find("#message").get_property("value") == "Hello" and not page.texts(".question")


def test_a_choice_among_several_models(locked_page):
    locked_page.run("window.secondModel = 'adapter'")
    locked_page.give_key(KEY)
    locked_page.wait_for("#models", "adapter")
    locked_page.find("#models option:last-child").click()
    locked_page.ask("Hello", model=None, max_tokens=1)
    assert locked_page.run("return sent[0].model") == "adapter"
