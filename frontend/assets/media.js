// Draws images and players where a text has their marks, as frontend/media.py does.

import { el, span } from "./dom.js";

const MARK = /(<(?:image|audio):[0-9a-f]{32}\.\w{3,4}>)/;
const nameIn = (mark) => mark.slice(mark.indexOf(":") + 1, -1);

/** An image, which opens at its full size, or the player of a recording. With no address, it says that it is left out. */
export function mediaItem(name, address) {
  const isAudio = /\.(wav|flac|ogg|mp3)$/.test(name);
  if (!address)
    return span("media muted", `${isAudio ? "A recording" : "An image"} was left out, to keep this file small.`);
  if (isAudio)
    return el("audio", {
      className: "media",
      controls: true,
      preload: "metadata",
      src: address,
      ariaLabel: "A recording",
    });
  const image = el("img", { loading: "lazy", src: address, alt: "An image" });
  // A browser opens no data URL in a tab.
  return address.startsWith("data:")
    ? span("media", image)
    : el(
        "a",
        { className: "media", href: address, target: "_blank", rel: "noreferrer", title: "Open at its full size" },
        image,
      );
}

/** The texts and items of `text`. Only the marks of the items in `names` count, and any other stays text. */
export function withItems(text, names, addressOf) {
  const drawn = (piece, index) =>
    index % 2 && names?.includes(nameIn(piece)) ? mediaItem(nameIn(piece), addressOf(nameIn(piece))) : piece;
  return text.split(MARK).map(drawn);
}
