// Sends a file straight to the REST API. Dash's own upload would hold all of it in memory, as base64.

import { csrfToken, goToSignIn } from "./api.js";
import { el, navigate } from "./dom.js";

const KINDS = {
  dataset: { route: "uploads", next: "/datasets/import/", hint: "JSONL, JSON, CSV, Excel or Parquet, also gzipped, or as a zipped folder with its images. You choose the columns next." },
  bundle: { route: "bundles", next: "/runs/", hint: "A bundle that another Rollhouse exported." },
  harness: { route: "harnesses", next: "/harnesses/", key: "name", hint: "A harness as YAML. Under a name in use, it becomes the next version." },
};

export function mountUpload(root, { accept, kind = "dataset", largest = Infinity }, signal) {
  const input = el("input", { type: "file", accept });
  const bar = el("progress", { hidden: true });
  const hint = el("span", { className: "muted" }, KINDS[kind].hint);
  const zone = el("label", { className: "drop-zone" }, input, el("strong", {}, "Drop a file here, or click to choose one"), hint, bar);
  const problem = el("div", { className: "banner error", role: "alert", hidden: true });
  root.className = "stack";
  root.append(zone, problem);

  function fail(message) {
    [bar.hidden, problem.hidden, problem.textContent, input.value] = [true, false, message, ""];
  }

  function send(file) {
    if (!file) return;
    if (file.size > largest) return fail(`${file.name} is larger than an upload may be, ${largest / 2 ** 20} MiB. Pack it with gzip.`);
    [bar.hidden, bar.value, problem.hidden] = [false, 0, true];
    const body = new FormData();
    body.append("file", file);
    // Not fetch, which reports no upload progress.
    const request = new XMLHttpRequest();
    request.open("POST", `/api/v1/${KINDS[kind].route}/`);
    request.responseType = "json";
    request.setRequestHeader("X-CSRFToken", csrfToken());
    request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
    request.onerror = () => fail("The upload did not reach the server. Try again.");
    request.onload = () => {
      if (request.status === 201) navigate(KINDS[kind].next + request.response[KINDS[kind].key ?? "id"]);
      else if (request.status === 401) goToSignIn();
      else fail(request.response?.detail ?? `The server answered ${request.status}.`);
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(body);
  }

  input.onchange = () => send(input.files[0]);
  zone.ondragover = zone.ondragleave = zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") send(event.dataTransfer.files[0]);
  };
}
