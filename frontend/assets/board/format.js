const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const PLAIN = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const two = (number) => String(number).padStart(2, "0");

export function duration(seconds) {
  const size = Math.abs(seconds);
  if (size < 59.5) return `${Number(seconds.toPrecision(size < 10 ? 2 : 3))} s`;
  const [whole, sign] = [Math.round(size), seconds < 0 ? "-" : ""];
  const minutes = Math.floor(whole / 60);
  const [large, small] = minutes < 60 ? [`${minutes} min`, whole % 60 && `${whole % 60} s`] : [`${Math.floor(minutes / 60)} h`, minutes % 60 && `${minutes % 60} min`];
  return sign + (small ? `${large} ${small}` : large);
}

export function stopwatch(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  return `${Math.floor(whole / 3600)}:${two(Math.floor(whole / 60) % 60)}:${two(whole % 60)}`;
}

export function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

export const utc = (time) => `${new Date(1000 * time).toISOString().slice(0, 16).replace("T", " ")} UTC`;
export const timeOfDay = (time) => new Date(1000 * time).toLocaleTimeString("en-GB");
export const plural = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;

export function money(amount, currency) {
  const digits = amount < 10_000 ? 2 : 0;
  return amount.toLocaleString("en", { style: "currency", currency, minimumFractionDigits: digits, maximumFractionDigits: digits });
}

/** A value that is not finite arrives as a string, and is shown as it came. */
export function value(number, unit) {
  if (typeof number !== "number") return number ?? "–";
  const size = Math.abs(number);
  if (unit === "share") return `${(100 * number).toFixed(1)}%`;
  if (unit === "seconds") return duration(number);
  if ((size && size < 1e-3) || size >= 1e15) return number.toExponential(1);
  return (size >= 1e5 ? COMPACT : size >= 1000 ? WHOLE : PLAIN).format(number);
}

/** The distance between two values. That between two shares is in percentage points. */
export const gap = (size, unit) => (unit === "share" ? `${(100 * size).toFixed(1)} pt` : value(size, unit));
export const signed = (difference, unit) => `${difference < 0 ? "−" : "+"}${gap(Math.abs(difference), unit)}`;

export function change(difference, unit) {
  if (typeof difference !== "number" || !difference) return "";
  return `${difference > 0 ? "▲" : "▼"} ${gap(Math.abs(difference), unit)}`;
}

/** An axis's label, with just the digits that tell it from a neighbour `gap` away. */
export function tick(number, gap, unit) {
  if (unit === "share") return `${tick(100 * number, 100 * gap)}%`;
  const size = Math.abs(number);
  const digits = Math.min(Math.max(Math.floor(Math.log10(size)) - Math.floor(Math.log10(gap)) + 1, 1), 6);
  if (size && (size < 1e-3 || size >= 1e15)) return Number(number.toPrecision(digits)).toExponential();
  return (number + 0).toLocaleString("en", { notation: size >= 1e4 ? "compact" : "standard", maximumSignificantDigits: size ? digits : 1 });
}
