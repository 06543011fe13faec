export const csrfToken = () => document.cookie.match(/(?:^|; )rollhouse_csrf=([^;]*)/)?.[1] ?? "";

export function goToSignIn() {
  location.assign(`/sign-in/?next=${encodeURIComponent(location.pathname)}`);
}

export async function getJson(url, parameters = []) {
  const response = await fetch(`${url}?${new URLSearchParams(parameters)}`);
  if (response.status === 401) goToSignIn();
  if (!response.ok) throw new Error(`The server answered ${response.status}.`);
  return response.json();
}

/** Returns the reply; or null, having told the user why. */
export async function send(method, url, body) {
  const headers = { "X-CSRFToken": csrfToken(), "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  if (!response?.ok) alert((await response?.json().catch(() => null))?.detail ?? "The server did not take that. Try again.");
  return response?.ok ? response.json().catch(() => ({})) : null;
}

/**
 * Wraps `work` so that one call runs at a time, with at most one waiting and `rest` ms between them.
 * So a slow server is never flooded, and the newest news is never skipped. A failed call is tried again.
 */
export function oneAtATime(work, signal, { rest = 300, onError = () => {} } = {}) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      let pause = rest;
      try {
        await work();
        onError(null);
      } catch (error) {
        onError(error);
        [wanted, pause] = [true, 3000];
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    running = false;
  };
}
