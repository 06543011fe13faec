// The page of a public link, and of an exported file.

import { mountBoard } from "./board/board.js";
import { embeddedSource, publicSource } from "./board/sources.js";
import { embeddedVariants, publicVariants } from "./board/variant_sources.js";
import { toggleTheme } from "./dom.js";

const { base, keys, hasVariants, runs, variants } = JSON.parse(document.getElementById("source").textContent);
document.getElementById("theme").onclick = toggleTheme;

function source() {
  if (runs) return embeddedSource(runs);
  if (variants) return embeddedVariants(variants);
  return hasVariants ? publicVariants(base) : publicSource(base, keys);
}

mountBoard(document.getElementById("board"), source(), new AbortController().signal);
