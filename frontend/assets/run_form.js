// The small things that the new-run form does without the server.

const QUIET_MS = 1500;
// Dash draws some controls a moment after the rest.
const DRAWING_MS = 50;
const SEARCH = "setting-search";

const controlOf = (path) => document.getElementById(JSON.stringify({ setting: path }));

function goTo(control) {
  for (let fold = control.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  control.closest(".field").scrollIntoView({ block: "nearest" });
  (control.querySelector("input") ?? control).focus({ preventScroll: true });
}

const search = (text) => dash_clientside.set_props(SEARCH, { value: text });

/** Scrolls as little as it takes to show an element, or its top if it is taller than the screen. */
function bringIntoView(element) {
  element.scrollIntoView({ block: element.offsetHeight > innerHeight - 160 ? "start" : "nearest" });
}

/** Shows the search box and what it found. */
export function showFound(root) {
  setTimeout(() => root.isConnected && bringIntoView(root.closest(".card")), DRAWING_MS);
}

document.addEventListener("click", ({ target }) => {
  const fold = target.closest(".new-run .extras summary")?.parentElement;
  if (fold) setTimeout(() => fold.open && bringIntoView(fold));
  for (const menu of document.querySelectorAll(".origins[open]"))
    menu.open = menu.contains(target) && !target.closest(".choice");
});

document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") document.querySelector(".origins[open]")?.removeAttribute("open");
});

export const FORM_ACTIONS = {
  fill: ({ path, text }) => dash_clientside.set_props({ setting: path }, { value: text }),
  search: ({ text }) => search(text),
  reveal: ({ path }) => (controlOf(path) ? goTo(controlOf(path)) : search(path)),
};

/** Presses a button once, when the user has stopped typing for a moment. */
export function pressWhenQuiet(_root, { button }, signal) {
  let timer;
  function wait() {
    clearTimeout(timer);
    timer = setTimeout(press, QUIET_MS);
  }
  function press() {
    const target = document.getElementById(button);
    if (target.disabled) return wait();
    document.removeEventListener("input", wait);
    target.click();
  }
  document.addEventListener("input", wait, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  wait();
}

/** Goes to the first field that is marked as wrong. */
export function showFirstMistake() {
  setTimeout(() => {
    const control = document.querySelector(".new-run .field:has(.mistake) :is(input, textarea, .dash-dropdown)");
    if (control) goTo(control);
  }, DRAWING_MS);
}
