// Whatever the model or the server says enters the page as text nodes, and never as markup.
const [heading, key, log, problem, form, text, send, stop, clear] =
  ["model", "key", "log", "problem", "form", "text", "send", "stop", "clear"].map(id => document.getElementById(id));
let messages = [];
let answering = null;  // The AbortController of the answer under way.

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

async function call(path, options = {}) {
  const headers = {"Content-Type": "application/json", ...(key.value && {Authorization: `Bearer ${key.value}`})};
  const response = await fetch(path, {headers, ...options});
  if (response.status === 401) key.hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done;) {
    const events = (rest + piece.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      if (event.startsWith("data: ")) yield JSON.parse(event.slice("data: ".length));
    }
  }
  throw new Error("The connection ended before the answer did.");
}

async function answer(question) {
  const asked = add(log, "article", {className: "user", textContent: question, dir: "auto"});
  const article = add(log, "article", {className: "assistant"});
  const details = add(article, "details", {hidden: true});
  add(details, "summary", {textContent: "Reasoning"});
  const reasoning = add(details, "div", {className: "reasoning", dir: "auto"});
  const content = add(article, "div", {className: "content", dir: "auto"});
  const history = [...messages, {role: "user", content: question}];
  log.parentElement.scrollTop = 0;
  try {
    const body = JSON.stringify({messages: history, stream: true});
    for await (const chunk of chunks(await call("v1/chat/completions", {method: "POST", body, signal: answering.signal}))) {
      if (chunk.error) throw new Error(chunk.error.message);
      const [{delta, finish_reason}] = chunk.choices;
      if (delta.reasoning_content) reasoning.append(delta.reasoning_content);
      if (delta.content) content.append(delta.content);
      details.hidden = !reasoning.hasChildNodes();
      if (finish_reason === "length") add(article, "small", {textContent: "The context is full."});
    }
  } catch (error) {
    if (error.name !== "AbortError") problem.textContent = error.message;
  }
  if (!article.isConnected) return;  // A new chat has begun.
  if (content.hasChildNodes() || reasoning.hasChildNodes()) {
    messages = [...history, {role: "assistant", content: content.textContent}];
  } else {
    asked.remove();
    article.remove();
    text.value ||= question;
  }
}

async function showModel() {
  problem.textContent = "";
  try {
    document.title = heading.textContent = (await (await call("v1/models")).json()).data[0].id;
  } catch (error) {
    problem.textContent = error.message;
  }
}

form.onsubmit = async event => {
  event.preventDefault();
  const question = text.value;
  if (answering || !question.trim()) return;
  text.value = problem.textContent = "";
  [answering, send.hidden, stop.hidden] = [new AbortController(), true, false];
  await answer(question);
  [answering, send.hidden, stop.hidden] = [null, false, true];
  text.focus();
};
text.onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
};
stop.onclick = () => answering?.abort();
clear.onclick = () => {
  answering?.abort();
  messages = [];
  log.replaceChildren();
  problem.textContent = "";
};
key.onchange = showModel;
showModel();
