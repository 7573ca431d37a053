// The operators' page.

import { drawGraph } from "./graph.js";
import { byId, bytes, call, count, html, keepToken, poll, setChildren, setText, showState, sparkline } from "./page.js";

/**
 * @typedef {object} Status
 * @property {number} process
 * @property {number} processes
 * @property {boolean} running
 * @property {boolean} stale
 * @property {string | null} staleCause
 * @property {string | null} problem
 * @property {string | null} boardsProblem
 * @property {{ process: number, running: boolean, problem: string | null, ageSeconds: number }[]} members
 * @property {Record<"read" | "invalid" | "future" | "late" | "repeated", number>} records
 * @property {string | null} recordsAsOf
 * @property {number} corrections
 * @property {number} refused
 * @property {Record<"invalid" | "future" | "too_old", number>} refusedByReason
 * @property {number | null} logUnreadBytes
 * @property {number} backpressureSeconds
 * @property {import("./graph.js").Operator[]} operators
 * @property {{ name: string, watermarkLagSeconds: number | null, backlogSeconds: number | null, idle: boolean }[]} partitions
 * @property {{ number: number, ageSeconds: number, durationSeconds: number, bytes: number }[]} checkpoints
 * @property {Reconciliation[]} reconciliations
 * @property {boolean} reconciles
 * @property {string | null} reconcileProblem
 * @property {number | null} reconcileRunningSeconds
 * @property {number | null} reconcileDueSeconds
 * @property {{ name: string, problem: string | null, backlog: number }[]} stores
 * @property {{ ageSeconds: number, reason: string, detail: string, partition: number | null, position: number }[]} rejects
 */

/**
 * @typedef {object} Reconciliation
 * @property {string} at
 * @property {number} seconds
 * @property {number} records
 * @property {number} revisions
 * @property {Record<"added" | "removed", number>} drift
 * @property {Record<"boards" | "recall" | "largestCountError", number>} rankingError
 */

const SAMPLES = 60;
const CHECKPOINTS_LISTED = 4;
const BEHIND_SECONDS = 5;
const MAX_REPORT_AGE_SECONDS = 8;
const RECONCILE_TIMEOUT_MILLIS = 3_600_000;

/**
 * One for each checkpoint that was seen.
 * @type {{ at: number, status: Status }[]}
 */
let samples = [];
let hasTriedToken = false;
let isReconcileRequested = false;
/** What the last press of the button came to. */
let reconcileOutcome = "";
/** @type {Date | undefined} */
let lastAnswerAt;

/** @param {Date} time */
const formatTime = (time) => time.toLocaleTimeString([], { hourCycle: "h23", timeZoneName: "short" });

/** @param {number | null} seconds */
function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

/**
 * How fast a total has grown between each two samples.
 * @param {(status: Status) => number} total
 */
function rates(total) {
  const rate = (/** @type {(typeof samples)[0]} */ { at, status }, /** @type {number} */ before) =>
    Math.max(0, total(status) - total(samples[before].status)) / (at - samples[before].at);
  return samples.slice(1).map(rate);
}

/** @type {(id: string, rows: (string | Node)[][], none: string) => void} */
function drawTable(id, rows, none) {
  const blank = html("tr", "", Object.assign(html("td", "quiet", none), { colSpan: 8 }));
  const createRow = (/** @type {(string | Node)[]} */ cells) =>
    html("tr", "", ...cells.map((cell) => html("td", "", cell)));
  setChildren(byId(id), rows.length ? rows.map(createRow) : [blank]);
}

const percent = (/** @type {number} */ share) => `${(100 * Math.min(1, share)).toFixed(1)}%`;

/** @param {Status} status */
function describeSchedule({ reconciles, reconcileRunningSeconds: running, reconcileDueSeconds: due }) {
  if (!reconciles) return "This service has no archive.";
  if (running !== null) return `Running, for ${duration(running)}.`;
  return due === null ? "None is scheduled." : `The next is due in ${duration(due)}.`;
}

/** @param {Status} status */
function drawReconciliations(status) {
  const { reconciliations, reconcileProblem, reconciles, process } = status;
  const rows = reconciliations.map(({ at, seconds, records, drift, revisions, rankingError: error }) => [
    formatTime(new Date(at)),
    duration(seconds),
    count(records),
    count(drift.added),
    count(drift.removed),
    `${count(revisions)} of ${count(error.boards)}`,
    error.boards ? percent(error.recall) : "–",
    error.boards ? count(error.largestCountError) : "–",
  ]);
  drawTable("reconciliations", rows, "None has had anything to do yet.");
  const hint = process && reconciles ? "To start one, open this page on process 0." : reconcileOutcome;
  setText(byId("reconcile-schedule"), `${describeSchedule(status)} ${hint}`);
  setText(byId("reconcile-problem"), reconcileProblem ? `The last one failed: ${reconcileProblem}` : "");
  const isBusy = isReconcileRequested || status.reconcileRunningSeconds !== null;
  Object.assign(byId("reconcile"), { hidden: !reconciles || process > 0, disabled: isBusy });
}

/** @param {Status} status */
function drawTiles(status) {
  const { records, partitions, checkpoints, logUnreadBytes } = status;
  const [reading, last] = [rates(({ records }) => records.read), checkpoints.at(-1)];
  const getMax = (/** @type {number[]} */ seconds) => duration(seconds.length ? Math.max(...seconds) : null);
  const backlog = getMax(partitions.flatMap(({ backlogSeconds }) => backlogSeconds ?? []));
  const rate = status.running ? reading.at(-1) : 0;
  /** @type {[string, ...(string | Node)[]][]} */
  const tiles = [
    ["Records a second", rate === undefined ? "–" : count(rate), sparkline(reading)],
    ["Watermark lag", getMax(partitions.flatMap(({ watermarkLagSeconds }) => watermarkLagSeconds ?? []))],
    ["Backlog", logUnreadBytes === null ? backlog : bytes(logUnreadBytes)],
    ["Backpressure", percent(rates((it) => it.backpressureSeconds).at(-1) ?? 0)],
    ["Duplicates", percent(records.repeated / Math.max(1, records.read))],
    ["Late", count(records.late)],
    ["Corrections", count(status.corrections)],
    ["Invalid", count(records.invalid + records.future + status.refused)],
    ["State", last ? bytes(last.bytes) : "–"],
  ];
  setChildren(
    byId("tiles"),
    tiles.map(([name, ...value]) => html("div", "card", html("dt", "quiet", name), html("dd", "", ...value))),
  );
}

/** @param {Status} status */
function drawCluster({ process, processes, members }) {
  setText(byId("process"), processes > 1 ? `Process ${process} of ${processes}, with the whole cluster's figures` : "");
  byId("cluster").hidden = processes === 1;
  const rows = Array.from({ length: processes }, (_, number) => {
    const member = members.find((member) => member.process === number);
    const isUp = member !== undefined && member.ageSeconds < MAX_REPORT_AGE_SECONDS;
    const state = !isUp ? "down" : member.running ? "running" : (member.problem ?? "waiting for its peers");
    return [
      number === process ? `${number} (this one)` : `${number}`,
      html("span", `wraps ${state === "running" ? "up" : "down"}`, state),
      member ? `${duration(member.ageSeconds)} ago` : "none",
    ];
  });
  drawTable("members", rows, "");
}

/** @param {Status} status */
function drawPartitions({ partitions }) {
  const slowestFirst = partitions.toSorted((a, b) => (b.watermarkLagSeconds ?? 0) - (a.watermarkLagSeconds ?? 0));
  const rows = slowestFirst.map(({ name, idle, watermarkLagSeconds, backlogSeconds }) => {
    const [tone, state] =
      (backlogSeconds ?? Infinity) > BEHIND_SECONDS ? ["down", "behind"] : idle ? ["quiet", "idle"] : ["up", "active"];
    return [name, html("span", tone, state), duration(watermarkLagSeconds), duration(backlogSeconds)];
  });
  drawTable("partitions", rows, "None has been opened yet.");
}

/** @param {Status} status */
function drawCheckpoints({ checkpoints }) {
  const longest = Math.max(...checkpoints.map(({ durationSeconds }) => durationSeconds));
  const bars = checkpoints.map(({ number, durationSeconds }) => {
    const bar = Object.assign(html("span", ""), { title: `Checkpoint ${number}: ${duration(durationSeconds)}` });
    bar.style.height = `${(100 * durationSeconds) / longest}%`;
    return bar;
  });
  byId("durations").replaceChildren(...bars);
  const listed = checkpoints.slice(-CHECKPOINTS_LISTED).reverse();
  drawTable(
    "checkpoints",
    listed.map((it) => [count(it.number), duration(it.ageSeconds), duration(it.durationSeconds), bytes(it.bytes)]),
    "None yet.",
  );
}

/** @param {Status} status */
function drawRejects({ rejects, records, refusedByReason: posted }) {
  const counts = {
    invalid: records.invalid + posted.invalid,
    future: records.future + posted.future,
    "too old": posted.too_old,
    late: records.late,
  };
  const texts = Object.entries(counts).map(([reason, number]) => `${count(number)} ${reason}`);
  setText(byId("reject-counts"), texts.join(" · "));
  const rows = rejects.map(({ ageSeconds, reason, partition, position, detail }) => [
    duration(ageSeconds),
    reason.replace("_", " "),
    partition === null ? "a post" : `partition ${partition}`,
    `${position}`,
    html("span", "wraps", detail),
  ]);
  drawTable("rejects", rows, "None since the service started.");
}

/** @param {Status} status */
function drawState({ running, stale, staleCause, problem, boardsProblem, reconcileProblem, stores }) {
  const faults = [
    boardsProblem && `Some boards cannot be read: ${boardsProblem}`,
    reconcileProblem && `The last reconciliation failed: ${reconcileProblem}`,
    ...stores.map(({ name, problem }) => problem && `Cannot deliver to ${name}: ${problem}`),
  ].filter(Boolean);
  const [state, ...causes] = !running
    ? ["stopped", problem ?? "The pipeline is starting, or waits for its peers."]
    : stale
      ? ["stale", `The boards are stale, since ${staleCause ?? "a checkpoint is overdue"}.`]
      : [faults.length ? "degraded" : "running"];
  showState(state, [...causes, ...faults].join("\n"));
}

/** @param {Status} status */
function draw(status) {
  for (const drawSection of [drawTiles, drawCluster, drawPartitions, drawCheckpoints, drawReconciliations, drawRejects])
    drawSection(status);
  drawGraph(byId("graph"), status.operators);
  const storeRows = status.stores.map(({ name, problem, backlog }) => [
    name,
    html("span", `wraps ${problem ? "down" : "up"}`, problem ?? "up"),
    count(backlog),
  ]);
  drawTable("stores", storeRows, "None.");
  drawState(status);
}

async function refresh() {
  const answer = await call("admin/status").catch(() => undefined);
  /** @type {Status | undefined} */
  const status = answer?.ok ? await answer.json().catch(() => undefined) : undefined;
  if (answer?.status !== 401 && !status) {
    const age = lastAnswerAt ? ` These figures are from ${formatTime(lastAnswerAt)}.` : "";
    return showState("offline", `The server does not answer.${age}`);
  }
  [byId("sign-in").hidden, byId("status").hidden] = [Boolean(status), !status];
  if (!status) return showState("locked", hasTriedToken ? "That is not the token." : "");
  lastAnswerAt = new Date();
  const at = Date.parse(status.recordsAsOf ?? "") / 1000;
  if (at > (samples.at(-1)?.at ?? 0)) samples = [...samples.slice(-SAMPLES), { at, status }];
  draw(status);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  keepToken(/** @type {HTMLInputElement} */ (byId("token")).value.trim());
  hasTriedToken = true;
  refresh();
};
byId("reconcile").onclick = async () => {
  [isReconcileRequested, reconcileOutcome] = [true, ""];
  refresh();
  const report = await call("admin/reconcile", "POST", RECONCILE_TIMEOUT_MILLIS)
    .then((answer) => answer.json())
    .catch(() => ({ detail: "The server did not answer." }));
  const changes =
    report.drift && `added ${count(report.drift.added)} views, and removed ${count(report.drift.removed)}`;
  [isReconcileRequested, reconcileOutcome] = [false, changes ? `The one that you started ${changes}.` : report.detail];
  refresh();
};
poll(refresh);
