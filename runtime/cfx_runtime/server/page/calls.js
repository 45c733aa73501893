// Requests to the server, and what went wrong with them in the page's own words.

// A failure to show. `remedy` is "retry", "choose", "mask", "reload" or "token", if there is one to offer.
export class Problem extends Error {
  constructor(message, remedy) {
    super(message);
    this.remedy = remedy;
  }
}

// Beyond the server's own limit, for the network.
const SPARE_SECONDS = 15;
const UNREACHABLE = "The server cannot be reached. It may have stopped, or the network is down.";
const BY_CODE = {
  408: "The picture took too long to upload.",
  502: UNREACHABLE,
  504: "The server was too busy to answer in time.",
};
// The server's messages name parameters, for which the page has controls.
const REWORDED = [
  [
    /^a preprocessed image has the model's size, (\w+), not (\w+);.*/,
    "This picture is $2 pixels, and the model takes $1. Untick “Already resized and cropped”.",
  ],
  [/^region is (.*), and its image is ([^;]*);.*/, "The mask is $1, and the picture is $2. Choose a mask of the picture's size."],
  [/^region: (cannot read the image: )?/, "The mask cannot be used: "],
  [/^cannot read the image: it is HEIC$/, "This server cannot read HEIC files. Save the picture as JPEG or PNG."],
  [/^cannot read the image: /, "This file cannot be read: "],
];
// Advice that only whoever runs the server can follow.
const FOR_THE_OPERATOR = /; [^;]*\b(install|export|build|cfx-\w+)\b.*/;

export const session = { token: "", seconds: 0, pending: new AbortController() };

// Returns the answer's JSON, or its bytes if it is none. `isMostlyMask` is said of the body.
export async function call(path, body, isMostlyMask = false) {
  // A header can hold no other letters, and neither can the server's token.
  if (/[^!-~]/.test(session.token)) {
    throw new Problem("That token is wrong: a token has no spaces, and only ASCII letters.", "token");
  }
  const [pending, seconds] = [session.pending, SPARE_SECONDS + (body ? session.seconds : 0)];
  const late = new Problem(`The server has not answered in ${Math.round(seconds)} seconds.`, "retry");
  const timer = setTimeout(() => pending.abort(late), seconds * 1000);
  const headers = session.token ? { Authorization: `Bearer ${session.token}` } : {};
  let response, content;
  try {
    const method = body ? "POST" : "GET";
    response = await fetch(path, { method, body, headers, signal: pending.signal, cache: "no-store" });
    const isJson = response.headers.get("Content-Type") === "application/json";
    content = await (isJson ? response.json() : response.blob());
  } catch {
    throw pending.signal.reason ?? new Problem(UNREACHABLE, "retry");
  } finally {
    clearTimeout(timer);
  }
  pending.signal.throwIfAborted();
  if (!response.ok) throw refusal(response.status, content.error?.replace(FOR_THE_OPERATOR, ""), isMostlyMask);
  return content;
}

// A proxy in front of the server refuses in HTML, and so with no `error`.
function refusal(code, error, isMostlyMask) {
  if (code === 401) return new Problem(session.token && "That token is wrong.", "token");
  if (code === 404) return new Problem("The server no longer has this model or example.", "reload");
  if (code === 413) {
    const [what, remedy] = isMostlyMask ? ["The mask", "mask"] : ["This file", "choose"];
    return new Problem(`${what} is larger than the server accepts. Choose a smaller copy.`, remedy);
  }
  if (code === 400 && error) {
    const text = REWORDED.reduce((text, [from, to]) => text.replace(from, to), error);
    return new Problem(text[0].toUpperCase() + text.slice(1), /^region\b/.test(error) ? "mask" : undefined);
  }
  const cause = error ? `cannot answer now: ${error}` : `answered with the status ${code}`;
  return new Problem(BY_CODE[code] ?? `The server ${cause}.`, "retry");
}

// A browser refuses to read a chosen file once it has changed, and would blame the network.
export async function contentOf(file, remedy) {
  const content = await file.arrayBuffer().catch(() => {
    throw new Problem(`${file.name} has changed or moved since you chose it, or is a folder.`, remedy);
  });
  if (!content.byteLength) throw new Problem(`${file.name} is empty.`, remedy);
  return content;
}
