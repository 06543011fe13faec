// The page of a public link, and of an exported file.

import { mountBoard } from "./board/board.js";
import { embeddedSource, publicSource } from "./board/sources.js";
import { toggleTheme } from "./dom.js";

const { base, count, runs } = JSON.parse(document.getElementById("source").textContent);
document.getElementById("theme").onclick = toggleTheme;
mountBoard(document.getElementById("board"), runs ? embeddedSource(runs) : publicSource(base, count), new AbortController().signal);
