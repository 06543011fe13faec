// What every plot shares: the library, the theme, and loading only while it is near the screen.

import { el } from "../dom.js";

export const MARGIN = { l: 48, r: 10, t: 16, b: 24 };
// plotly.js would otherwise offer to upload the chart to its maker's site.
const CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false, doubleClick: false, responsive: true };

let loading;
export function loadPlotly() {
  if (window.Plotly) return Promise.resolve();
  loading ??= new Promise((resolve, reject) => {
    const onerror = () => {
      loading = undefined;
      reject(new Error("The chart library did not load."));
    };
    document.head.append(el("script", { src: new URL("../vendor/plotly.min.js", import.meta.url), onload: resolve, onerror }));
  });
  return loading;
}

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
/** plotly.js reads some markup in the text that it is given. */
export const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll("%{", "% {");

export function draw(element, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("line"), linecolor: colour("line-strong"), zeroline: false };
  const themed = {
    margin: MARGIN,
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: colour("sans"), size: 11, color: colour("muted") },
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line-strong"), font: { color: colour("text") } },
    showlegend: false,
    xaxis: { ...axis, showgrid: false, showline: true, fixedrange: true, ...xaxis },
    yaxis: { ...axis, nticks: 5, ticklabelstandoff: 4, fixedrange: true, ...yaxis },
  };
  return Plotly.react(element, traces, { ...themed, ...layout }, CONFIG);
}

/** Returns a function that asks for `work`, which is put off until `element` is near the screen. */
export function whenVisible(element, runs, work) {
  let [visible, wanted] = [false, true];
  const load = runs.loader(async () => {
    if (!visible || !wanted) return;
    wanted = false;
    try {
      await loadPlotly();
      await work();
    } catch (error) {
      wanted = true;
      throw error;
    }
  }, 150);
  const observer = new IntersectionObserver((entries) => (visible = entries.at(-1).isIntersecting) && load(), { rootMargin: "300px" });
  observer.observe(element);
  const ask = () => {
    wanted = true;
    load();
  };
  document.addEventListener("themechange", ask, { signal: runs.signal });
  runs.signal.addEventListener("abort", () => {
    observer.disconnect();
    for (const plot of element.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
  });
  return ask;
}
