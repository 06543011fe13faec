// The images or recordings that wait to be sent with a playground's next message.

import { csrfToken, request } from "./api.js";
import { button, div, el } from "./dom.js";
import { mediaItem } from "./media.js";

const LABELS = { image: "Attach an image", audio: "Attach a recording" };

/** Uploads to `route` each file of this `kind` that is picked, or that is pasted or dropped in `textBox`. */
export function attachments(route, kind, textBox, onError) {
  const list = div("attachments");
  const input = el("input", { type: "file", accept: `${kind}/*`, multiple: true, hidden: true });
  const plainButton = (label, onclick, look) => Object.assign(button(label, onclick, look), { type: "button" });
  let items = [];
  let uploads = Promise.resolve();

  function keep(kept) {
    items = kept;
    textBox.required = !items.length;
    list.replaceChildren(
      ...items.map((item) =>
        div(
          "",
          mediaItem(item.name, `${route}${item.name}/`),
          plainButton("Remove", () => keep(items.filter((other) => other !== item)), "small"),
        ),
      ),
    );
  }

  async function upload(file) {
    const body = new FormData();
    body.append("file", file);
    const item = await (await request(route, { method: "POST", headers: { "X-CSRFToken": csrfToken() }, body })).json();
    keep([...items, item]);
  }

  // One after another, so that they keep the order in which they were given.
  function add(files) {
    onError("");
    for (const file of files) uploads = uploads.then(() => upload(file)).catch((error) => onError(error.message));
  }

  input.onchange = () => {
    add([...input.files]);
    input.value = "";
  };
  textBox.ondragover = (event) => void (event.dataTransfer.types.includes("Files") && event.preventDefault());
  textBox.onpaste = textBox.ondrop = (event) => {
    const { files } = event.clipboardData ?? event.dataTransfer;
    if (!files.length) return;
    event.preventDefault();
    add([...files]);
  };
  return {
    list,
    controls: [plainButton(LABELS[kind], () => input.click(), ""), input],
    ready: () => uploads.then(() => items),
    clear: () => keep([]),
  };
}
