// The chat page, a client of /v1/chat/completions. Text from the server or the user enters the page
// only as text nodes, and the page's policy forbids any other way.

const KEY_ITEM = "nybble-api-key";
// A proxy may serve all routes under a prefix.
const BASE = location.origin + location.pathname.replace(/\/+chat\/*$/, "");

const byId = (id) => document.getElementById(id);

let conversation = [];
let answering = null; // The AbortController of the answer in progress.

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// ---- The server.

function askForKey(problem) {
  byId("key-error").textContent = problem;
  if (!byId("key-dialog").open) byId("key-dialog").showModal();
}

// Throws the server's message unless it answers 200.
async function call(path, options = {}) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const headers = { "content-type": "application/json" };
  if (key) headers.authorization = `Bearer ${key}`;
  const response = await fetch(BASE + path, { ...options, headers });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? error ?? `The server answered ${response.status}`;
  if (response.status !== 401) throw new Error(message);
  askForKey(key ? message : "");
  throw new Error("This server needs an API key, which Settings takes.");
}

// Yields each chunk of a stream. A stream that ends without [DONE] has been cut off.
async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection ended before the answer did.");
}

async function describeServer() {
  const { data: models } = await (await call("/v1/models")).json();
  const info = await (await call("/info")).json();
  byId("key-dialog").close();
  byId("models").replaceChildren(...models.map(({ id }) => new Option(id, id)));
  byId("models").hidden = models.length === 1;
  byId("model-name").hidden = models.length > 1;
  byId("model-name").textContent = info.model_id;
  document.title = `${info.model_id} · Nybble`;
  const formats = [
    `${info.weight_format} weights`,
    `${info.cache_format} cache`,
    `${info.max_total_tokens.toLocaleString("en")} tokens`,
    info.device.split(/[ :,]/)[0] + (info.shards > 1 ? ` × ${info.shards}` : ""),
  ];
  byId("formats").replaceChildren(...formats.map((text) => element("li", text)));
  if (info.embeddings) throw new Error("This model makes embeddings, and cannot chat.");
  if (!info.has_chat_template) {
    throw new Error("This model has no chat template. Serve it with --chat-template.");
  }
}

function connect() {
  byId("notice").textContent = "";
  describeServer().catch((error) => (byId("notice").textContent = error.message));
}

// ---- Answers.

// Of Markdown, only code, bold text and headings are shown as such: never a link or an image.
function inlineNodes(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\s][^*\n]*\*\*|^#{1,6} .+)/m).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("`")) return element("code", part.slice(1, -1));
    return element("strong", part.startsWith("#") ? part.replace(/^#+ /, "") : part.slice(2, -2));
  });
}

function blockNodes(text) {
  return text.split(/^ *```[\w+#.-]* *$/m).flatMap((part, index) => {
    if (index % 2 === 1) return [element("pre", part.replace(/^\n|\n$/g, ""))];
    return part.trim() ? [element("p", ...inlineNodes(part.trim()))] : [];
  });
}

class Answer {
  node = byId("answer-template").content.firstElementChild.cloneNode(true);
  text = "";
  reasoning = "";
  tokens = 0;
  ending = ""; // Why it ended, unless the model chose to.
  #sent = performance.now();
  #firstToken = null;
  #lastToken = null;
  #frame = null;

  // Until the last chunk brings the exact count, each chunk counts as one token.
  add({ choices: [choice], usage }) {
    if (usage) this.tokens = usage.completion_tokens;
    if (!choice) return;
    const text = choice.delta.content ?? "";
    const reasoning = choice.delta.reasoning_content ?? "";
    this.text += text;
    this.reasoning += reasoning;
    if (choice.finish_reason === "length") this.ending = "cut off by the token limit";
    if (!text && !reasoning && !choice.finish_reason) return;
    this.tokens += 1;
    this.#lastToken = performance.now();
    this.#firstToken ??= this.#lastToken;
    this.#frame ??= requestAnimationFrame(() => this.show());
  }

  show() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    const scroller = byId("scroller");
    const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    this.node.querySelector("details").hidden = !this.reasoning.trim();
    this.node.querySelector(".reasoning").textContent = this.reasoning.trim();
    this.node.querySelector(".text").replaceChildren(...blockNodes(this.text));
    this.node.querySelector(".figures").textContent = this.#figures().join(" · ");
    if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  #figures() {
    const figures = [this.tokens === 1 ? "1 token" : `${this.tokens} tokens`];
    const seconds = (this.#lastToken - this.#firstToken) / 1000;
    if (seconds > 0) figures.push(`${((this.tokens - 1) / seconds).toFixed(1)} tokens/s`);
    if (this.#firstToken !== null) {
      figures.push(`first after ${((this.#firstToken - this.#sent) / 1000).toFixed(2)} s`);
    }
    return this.ending ? [...figures, this.ending] : figures;
  }
}

// ---- The conversation.

function requestBody(question) {
  const system = byId("system").value.trim();
  const numberIn = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
  return JSON.stringify({
    model: byId("models").value,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...conversation, question],
    temperature: numberIn("temperature"),
    max_tokens: numberIn("max-tokens"),
    stream: true,
    stream_options: { include_usage: true },
  });
}

function setAnswering(controller) {
  answering = controller;
  byId("send").hidden = controller !== null;
  byId("stop").hidden = controller === null;
  byId("turns").ariaBusy = String(controller !== null);
}

function setMessage(text) {
  byId("message").value = text;
  fitMessage();
  byId("message").focus();
}

function fitMessage() {
  const box = byId("message");
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

async function ask(content) {
  const turns = conversation; // A new chat replaces the list, and the answer must not reach it.
  const question = { role: "user", content };
  const bubble = Object.assign(element("div", content), { className: "question" });
  const answer = new Answer();
  byId("notice").textContent = "";
  byId("turns").append(bubble, answer.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  setMessage("");
  setAnswering(new AbortController());
  try {
    const options = { method: "POST", body: requestBody(question), signal: answering.signal };
    for await (const chunk of chunksOf(await call("/v1/chat/completions", options))) {
      answer.add(chunk);
    }
  } catch (error) {
    answer.ending = answering.signal.aborted ? "stopped" : "failed";
    if (!answering.signal.aborted) byId("notice").textContent = error.message;
  }
  setAnswering(null);
  if (answer.tokens > 0) {
    answer.show();
    turns.push(question, { role: "assistant", content: answer.text });
  } else if (turns === conversation) {
    // Nothing came of the question, so it goes back to where it can be changed and sent again.
    bubble.remove();
    answer.node.remove();
    setMessage([content, byId("message").value].filter(Boolean).join("\n"));
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!answering && byId("message").value.trim()) ask(byId("message").value);
});
byId("message").addEventListener("input", fitMessage);
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => answering?.abort());
byId("new-chat").addEventListener("click", () => {
  answering?.abort();
  conversation = [];
  byId("turns").replaceChildren();
  byId("message").focus();
});
byId("change-key").addEventListener("click", () => askForKey(""));
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY_ITEM, byId("key").value.trim());
  byId("key").value = "";
  connect();
});

connect();
