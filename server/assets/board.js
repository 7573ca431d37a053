// The trending page. The address selects a board, and the API's answer for that address is what is shown.
// A stream adds the revisions in between, for movement, trend lines and the feed.

import { describeTicks, nameOf } from "./changes.js";
import { History, isOlder } from "./history.js";
import { byId, call, count, html, poll, setChildren, setText, showState, sparkline } from "./page.js";

/**
 * @typedef {import("./changes.js").Revision} Revision
 * @typedef {{ name: string, windowEnd: string, stepMillis: number | null }} Series
 * @typedef {object} Overview
 * @property {string} epoch
 * @property {Series[]} series
 * @property {string[]} regions
 * @property {string[]} categories
 * @property {string[]} by
 * @property {number} refreshMillis
 * @property {number} latenessMillis
 * @property {string | null} asOf
 * @property {boolean} stale
 * @property {boolean} demo
 */

const TREND_TICKS = 45;
const MOVEMENT_TICKS = 10;
const WINDOWS_SHOWN = 30;
const DAY = 86_400_000;
/** How long a cache in front may go on serving an older revision. */
const CACHE_MILLIS = 15_000;
/** The parameters of the address that select a past window. */
const PAST = ["end", "at", "revision"];
const OFFLINE = "The server does not answer.";

let choice = new URLSearchParams(location.search);
/** @type {Overview | undefined} */
let overview;
/** @type {{ board: Revision, query: string, acceptedAt: number } | undefined} */
let shown;
/** @type {{ state: string, text: string } | undefined} */
let problem;
/** @type {History | undefined} */
let boardHistory;
let isDrawDue = false;
let isMouseInFeed = false;
/** @type {Map<string, HTMLElement>} */
const rowOf = new Map();

const getRowCount = () => Math.min(100, Math.max(1, Math.floor(Number(choice.get("k"))) || 10));
const isHeld = () => PAST.some((name) => choice.get(name));
const getSeries = () => overview?.series.find(({ name }) => name === shown?.board.window);
/** @param {string} id */
const getInput = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** The API's query for the address. It has more entries than are shown, so that a newcomer has a past. */
function createQuery(names = ["window", "region", "country", "category", ...PAST]) {
  const query = new URLSearchParams([...choice].filter(([name, value]) => value && names.includes(name)));
  if (!query.has("window") && overview?.demo) query.set("window", overview.series[0].name);
  query.set("k", `${getRowCount() * 3}`);
  return `${query}`;
}

/** @type {(time: string, parts?: { date?: boolean, zone?: boolean }) => string} */
function formatTime(time, { date = Math.abs(Date.parse(time) - Date.now()) > DAY / 2, zone = false } = {}) {
  return new Date(time).toLocaleString([], {
    ...(date && { year: "numeric", month: "short", day: "numeric" }),
    hour: "2-digit",
    minute: "2-digit",
    second: (overview?.refreshMillis ?? 0) % 60_000 ? "2-digit" : undefined,
    timeZoneName: zone ? "short" : undefined,
    hourCycle: "h23",
  });
}

/** @param {string} name */
function describeSeries(name) {
  const [, number, unit] = /^(\d+)(ms|s|m|h|d)/.exec(name) ?? [];
  const word = { ms: "millisecond", s: "second", m: "minute", h: "hour", d: "day" }[unit];
  return word ? `${number} ${word}${number === "1" ? "" : "s"}` : `this ${name}`;
}

/** @param {string} code */
function getRegionName(code) {
  return /^[A-Z]{2}$/.test(code) ? (new Intl.DisplayNames([], { type: "region" }).of(code) ?? code) : code;
}

/** @param {Revision} revision */
function showStreamed(revision) {
  const isShown = shown?.query === createQuery() && !choice.has("revision");
  if (shown && isShown && isOlder(shown.board, revision) && (!isHeld() || revision.windowEnd === shown.board.windowEnd))
    shown = { ...shown, board: revision, acceptedAt: Date.now() };
  scheduleDraw();
}

/** @type {(board: Revision, overview: Overview) => void} */
function showFetched(board, { series, asOf, refreshMillis }) {
  const { windowEnd, stepMillis } = series.find(({ name }) => name === board.window) ?? series[0];
  if (choice.has("at")) {
    choice.delete("at");
    if (Date.parse(board.windowEnd) < Date.parse(windowEnd)) choice.set("end", board.windowEnd);
    history.replaceState(null, "", `?${choice}`);
  }
  const query = createQuery();
  if (shown?.query !== query || !isOlder(board, shown.board) || Date.now() - shown.acceptedAt > CACHE_MILLIS)
    shown = { board, query, acceptedAt: Date.now() };

  const { window, region, category } = board;
  const scope = `${new URLSearchParams({ window, region: region ?? "", category: category ?? "", k: `${getRowCount() * 3}` })}`;
  if (boardHistory?.query !== scope) {
    boardHistory?.close();
    // A backfill revises thousands of old windows, which are of no use here.
    const since = Date.parse(windowEnd) - TREND_TICKS * (stepMillis ?? DAY);
    const firstTick = Date.parse(asOf ?? "") - TREND_TICKS * refreshMillis || 0;
    boardHistory = new History(scope, since, firstTick, showStreamed);
  }
  if (!isHeld()) boardHistory.addFetched(board);
}

async function refresh() {
  const address = location.search;
  try {
    const answer = await call("api/v1/boards");
    if (answer.ok) {
      const previousEpoch = overview?.epoch;
      overview = await answer.json();
      if (overview?.epoch !== previousEpoch) {
        boardHistory?.close();
        [shown, boardHistory] = [undefined, undefined];
      }
    }
    const boardAnswer = answer.ok ? await call(`api/v1/videos/top?${createQuery()}`) : answer;
    const body = await boardAnswer.json();
    if (address !== location.search) return;
    problem = boardAnswer.ok
      ? undefined
      : { state: "unavailable", text: `No board: ${body.detail ?? boardAnswer.statusText}.` };
    if (boardAnswer.ok && overview) showFetched(body, overview);
    else if (boardAnswer.status < 500 && boardAnswer.status !== 429) shown = undefined;
  } catch {
    problem = { state: "offline", text: OFFLINE };
  }
  scheduleDraw();
}

/** @param {Record<string, string>} changes parameters of the address; an empty one is removed */
function navigate(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) choice.set(name, value);
    else choice.delete(name);
  }
  history.pushState(null, "", `?${choice}`);
  scheduleDraw();
  refresh();
}

/** @param {Record<string, string>} past */
const selectWindow = (past = {}) => navigate({ end: "", at: "", revision: "", ...past });

/** @type {(name: string, all: string, values: string[], getLabel: (value: string) => string) => void} */
function drawPicker(name, all, values, getLabel) {
  const picker = /** @type {HTMLSelectElement} */ (byId(name));
  const asked = choice.get(name) || (name === "region" && choice.get("country")) || "";
  const selected =
    shown?.query === createQuery() ? (shown.board[name === "region" ? "region" : "category"] ?? "") : asked;
  const options = [...new Set(["", ...values, selected])];
  picker.hidden = !selected && !overview?.by.some((scope) => scope.includes(name));
  // Replacing the options would close the list under the user's hand.
  if (picker.dataset.options !== JSON.stringify(options)) {
    picker.dataset.options = JSON.stringify(options);
    picker.replaceChildren(...options.map((value) => new Option(value ? getLabel(value) : all, value)));
  }
  picker.value = selected;
}

/**
 * Has a button for each key, and keeps those that it had, so that no click is lost.
 * @type {(id: string, keys: string[], update: (button: HTMLElement, key: string) => void) => void}
 */
function drawButtons(id, keys, update) {
  const old = new Map([...byId(id).querySelectorAll("button")].map((button) => [button.value, button]));
  for (const [key, button] of old) if (!keys.includes(key)) button.remove();
  keys.forEach((key, index) => {
    const button = old.get(key) ?? Object.assign(html("button", ""), { value: key });
    if (byId(id).children[index] !== button) byId(id).insertBefore(button, byId(id).children[index] ?? null);
    update(button, key);
  });
}

/** @param {number} change ranks gained, or NaN for a newcomer */
function describeMove(change) {
  if (change > 0) return ["up", `▲ ${change}`];
  if (change < 0) return ["down", `▼ ${-change}`];
  return change === 0 ? ["", "–"] : ["new", "new"];
}

/** @type {(board: Revision | undefined, past: Revision[]) => void} */
function drawEntries(board, past) {
  const [entries, list] = [board?.entries.slice(0, getRowCount()) ?? [], byId("entries")];
  const earlier = past.at(-MOVEMENT_TICKS - 1) ?? past[0];
  for (const [video, row] of rowOf) {
    if (entries.some(({ videoId }) => videoId === video)) continue;
    row.remove();
    rowOf.delete(video);
  }
  const tops = new Map([...rowOf.values()].map((row) => [row, row.offsetTop]));
  entries.forEach((entry, index) => {
    const findIn = (/** @type {Revision} */ old) => old.entries.find(({ videoId }) => videoId === entry.videoId);
    const [tone, move] = describeMove((findIn(earlier)?.rank ?? NaN) - entry.rank);
    const row = rowOf.get(entry.videoId) ?? html("li", "entry");
    rowOf.set(entry.videoId, row);
    row.style.setProperty("--share", `${(100 * entry.count) / entries[0].count}%`);
    setChildren(row, [
      html("span", "rank", `${entry.rank}`),
      Object.assign(html("span", `move ${tone}`, move), { title: `Since ${formatTime(earlier.asOf, { zone: true })}` }),
      html("span", "video", html("bdi", "name", nameOf(entry)), html("bdi", "quiet", entry.title ? entry.videoId : "")),
      sparkline(past.map((old) => findIn(old)?.count)),
      html("span", "count", count(entry.count)),
    ]);
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
  if (matchMedia("(prefers-reduced-motion: no-preference)").matches) {
    for (const [row, top] of tops) {
      if (top !== row.offsetTop)
        row.animate({ translate: [`0 ${top - row.offsetTop}px`, "0 0"] }, { duration: 450, easing: "ease-out" });
    }
  }
  byId("empty").hidden = !board || entries.length > 0;
}

/** @type {(board: Revision | undefined, overview: Overview) => void} */
function drawWindowControls(board, { asOf, latenessMillis }) {
  const [series, lastRevisions] = [getSeries(), boardHistory?.getLastRevisions() ?? new Map()];
  drawButtons("windows", [...lastRevisions.keys()].slice(-WINDOWS_SHOWN), (button, end) => {
    const { completeness, revision } = /** @type {Revision} */ (lastRevisions.get(end));
    // A window without views gets no final revision.
    const isClosed = revision === 0 && Date.parse(end) + latenessMillis <= Date.parse(asOf ?? "");
    const className = isClosed ? "final" : completeness;
    const title = `The window to ${formatTime(end, { zone: true })}: ${className}, revision ${revision}`;
    const ariaPressed = `${end === board?.windowEnd}`;
    Object.assign(button, { className, title, ariaLabel: title, ariaPressed, onclick: () => selectWindow({ end }) });
  });
  byId("follow").hidden = !isHeld();
  const picker = getInput("date");
  picker.disabled = getInput("previous").disabled = !board;
  getInput("next").disabled = !board || !series || Date.parse(board.windowEnd) >= Date.parse(series.windowEnd);
  if (!board || !series || document.activeElement === picker) return;
  const isDaily = (series.stepMillis ?? DAY) >= DAY;
  const time = new Date(Date.parse(board.windowEnd) - (isDaily ? DAY / 2 : 0));
  const localTime = new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString();
  picker.type = isDaily ? "date" : "datetime-local";
  picker.value = localTime.slice(0, isDaily ? 10 : 16);
}

/** @param {Revision | undefined} board */
function drawHeading(board) {
  const region = board?.region ? ` in ${getRegionName(board.region)}` : "";
  setText(byId("title"), board ? `Top ${board.category ?? ""} videos${region}` : "Trending");
  if (!board) return setText(byId("span"), "");
  const date = Date.parse(board.windowEnd) - Date.parse(board.windowStart) >= DAY || undefined;
  const span = `${formatTime(board.windowStart, { date })} to ${formatTime(board.windowEnd, { date, zone: true })}`;
  setText(byId("span"), `${span} · revision ${board.revision} · as of ${formatTime(board.asOf)}`);
}

function draw() {
  isDrawDue = false;
  const board = shown?.board;
  if (problem) {
    const isOther = shown?.query !== createQuery();
    const note = isOther ? " This is the board from before your choice." : " This is the last board that came.";
    showState(problem.state, problem.text + (board ? note : ""));
  } else if (overview?.stale) showState("stale", "Counting is stopped or behind. This is the last complete board.");
  else showState(board?.completeness ?? "connecting");
  if (!overview) return;

  const names = overview.series.map(({ name }) => name);
  const selected = shown?.query === createQuery() ? board?.window : choice.get("window");
  drawButtons("series", names, (button, name) => {
    const isAmbiguous = names.filter((other) => describeSeries(other) === describeSeries(name)).length > 1;
    setText(button, isAmbiguous ? name : describeSeries(name));
    Object.assign(button, {
      title: name,
      ariaPressed: `${name === selected}`,
      onclick: () => selectWindow({ window: name }),
    });
  });
  drawPicker("region", "All regions", overview.regions, getRegionName);
  drawPicker("category", "All categories", overview.categories, (name) => name);
  drawWindowControls(board, overview);
  drawHeading(board);
  byId("demo").hidden = !overview.demo;
  drawEntries(board, board ? [...(boardHistory?.getPast(board) ?? []).slice(-TREND_TICKS), board] : []);
  const revisions = board ? (boardHistory?.revisions.filter(({ revision }) => revision) ?? []) : [];
  if (!isMouseInFeed) setChildren(byId("changes"), describeTicks(revisions, getRowCount(), formatTime));
}

function scheduleDraw() {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

for (const [name, other] of [
  ["region", "category"],
  ["category", "region"],
]) {
  byId(name).onchange = () => {
    const [value, otherValue] = [getInput(name).value, getInput(other).value];
    const keepsOther = !value || overview?.by.includes("region,category");
    navigate({ country: "", revision: "", [name]: value, [other]: keepsOther ? otherValue : "" });
  };
}
byId("follow").onclick = () => selectWindow();
byId("next").onclick = () => shown && selectWindow({ at: shown.board.windowEnd });
byId("previous").onclick = () => {
  const step = getSeries()?.stepMillis;
  if (!shown) return;
  const end = step ? new Date(Date.parse(shown.board.windowEnd) - step).toISOString() : shown.board.windowStart;
  selectWindow({ end: end.replace(".000", "") });
};
byId("date").onchange = () => {
  const { type, value } = getInput("date");
  const time = type === "date" ? Date.parse(`${value}T12:00`) : Date.parse(value) - 1;
  // A year that is still being typed is negative here.
  if (time > 0) selectWindow({ at: new Date(time).toISOString() });
};
// The feed holds still under a mouse. After a tap, `:hover` would hold it for good.
byId("changes").onpointerenter = ({ pointerType }) => {
  isMouseInFeed = pointerType === "mouse";
};
byId("changes").onpointerleave = () => {
  isMouseInFeed = false;
};
window.onpopstate = () => {
  choice = new URLSearchParams(location.search);
  refresh();
};
for (const button of byId("demo").querySelectorAll("button")) {
  button.onclick = async () => {
    if (isHeld()) selectWindow();
    const path = `admin/demo/${button.dataset.stunt}?${createQuery(["window", "region", "country", "category"])}`;
    const answer = await call(path, "POST").then(
      (response) => response.json(),
      () => ({ detail: OFFLINE }),
    );
    byId("stunt").textContent =
      answer.status === 401 ? "Give the token on the operators' page first." : (answer.message ?? answer.detail);
  };
}

poll(refresh);
