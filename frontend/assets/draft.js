// Keeps the new-run form's draft in the browser, so that it outlasts leaving the page, and asks for its reviews.

const MOST_DRAFTS = 8;
const TYPING_PAUSE_MS = 350;
const RESTORE_PATIENCE_MS = 5000;

// Each user has a list of drafts, the newest first, with one for each query that the page was opened with.
const keyOf = (user) => `rollhouse-drafts-${user}`;
const isOfAnotherRun = ({ draft }) => draft.origin.startsWith("run:");

function load(user) {
  try {
    return JSON.parse(localStorage.getItem(keyOf(user)) ?? "[]").filter(({ draft }) => draft.origin !== undefined);
  } catch {
    return [];
  }
}

/** Replaces the draft of an address, or with no `kept` forgets it. */
function save(user, address, kept) {
  const others = load(user).filter(({ draft }) => draft.address !== address);
  try {
    localStorage.setItem(keyOf(user), JSON.stringify([...(kept ? [kept] : []), ...others].slice(0, MOST_DRAFTS)));
  } catch (error) {
    // The storage is full or switched off. The form works without it.
    console.warn("The draft cannot be kept.", error);
  }
}

// Set once the run has been started, since the form stays on the page until the next page arrives.
let isStarted = false;

/**
 * The server draws one of these with each form. Its `stage` is "opened" for the page's first, "discarded" after the
 * user dropped a draft, and otherwise "drawn". With "started", it only forgets the draft.
 */
export function mountDraft(root, { stage, user, address, forget }, signal) {
  isStarted = stage === "started";
  if (forget !== undefined) save(user, forget, null);
  if (isStarted) return;

  const page = root.closest(".new-run");
  // A form that was only looked at is no draft, and must not replace one.
  let isTouched = stage === "drawn";
  for (const type of ["pointerdown", "keydown", "input"])
    page.addEventListener(type, () => (isTouched = true), { signal, capture: true });

  let timer;
  function askForReview(delay) {
    clearTimeout(timer);
    timer = setTimeout(() => dash_clientside.set_props("draft-changed", { data: Date.now() }), delay);
  }
  signal.addEventListener("abort", () => clearTimeout(timer));

  // "New run" goes back to the newest draft, even one that began at a dataset's "Train on it".
  const kept =
    stage === "opened" && load(user).find((one) => (address ? one.draft.address === address : !isOfAnotherRun(one)));
  if (kept) {
    // Or whatever was typed meanwhile would be replaced. A reply that never comes must not lock the form.
    page.inert = true;
    const unlock = () => (page.inert = false);
    setTimeout(unlock, RESTORE_PATIENCE_MS);
    signal.addEventListener("abort", unlock);
    dash_clientside.set_props("draft-kept", { data: kept });
  } else {
    askForReview(0);
  }

  function onChange({ detail }) {
    if (isStarted || page.inert) return;
    if (isTouched) save(user, detail.draft.address, detail);
    askForReview(document.activeElement.matches("input[type=text], textarea") ? TYPING_PAUSE_MS : 0);
  }
  document.addEventListener("draftchange", onChange, { signal });
}
