/** Makes an element. Strings become text nodes, so what a model wrote can never become markup. */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child != null));
  return element;
}

export const navigate = (href) => dash_clientside.set_props("location", { href });

function formatDuration(seconds) {
  if (seconds < 59.5) return `${seconds.toPrecision(seconds < 10 ? 2 : 3)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  return minutes < 60 ? `${minutes} min ${Math.round(seconds) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** A value that is not finite arrives as a string, and is shown as it came. */
export function formatValue(value, unit) {
  if (typeof value !== "number") return value;
  if (unit === "share") return `${(100 * value).toFixed(1)}%`;
  if (unit === "seconds") return formatDuration(value);
  if (value !== 0 && Math.abs(value) < 1e-3) return value.toExponential(1);
  return value.toLocaleString("en", Math.abs(value) < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}
