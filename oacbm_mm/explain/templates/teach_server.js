// Talks to the server, which holds the only copy of the answers.

const TOKEN = new URLSearchParams(location.search).get("token");
const LOST = "The server does not answer. Start `oacbm teach` again: your answers are kept.";

function address(path, query = {}) {
  const pairs = Object.entries({ ...query, token: TOKEN }).flatMap(([key, values]) => [values].flat().map((one) => [key, one]));
  return `${path}?${new URLSearchParams(pairs)}`;
}

async function request(path, query, options) {
  const response = await fetch(address(`/api/${path}`, query), options).catch(() => null);
  if (!response) throw new Error(LOST);
  const body = await response.json().catch(() => ({ error: "The server failed. Its terminal says why." }));
  if (!response.ok) throw new Error(body.error);
  return body;
}

function showMessage(id, text) {
  byId(id).hidden = !text;
  setText(byId(id), text ?? "");
}

// Leaves alone a text that is the same, which a screen reader would say again.
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

let lastAction = Promise.resolve();

// Runs the person's actions in their order, however quickly they come. Tells whether this one worked.
function act(action) {
  const run = () => (showMessage("notice"), action());
  lastAction = lastAction.then(run).then(
    () => (showMessage("error"), true),
    (error) => (showMessage("error", error.message), false),
  );
  return lastAction;
}

// Returns the server's words for what was done.
async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const { done, ...status } = await request(path, {}, { method: "POST", headers, body: JSON.stringify(body) });
  showStatus(status);
  return done;
}

const edit = (change) => act(() => post("edit", change));
