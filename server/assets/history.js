// The recent revisions of one series and scope, from its stream.

/** @typedef {import("./changes.js").Revision} Revision */

const MAX_REVISIONS = 1000;
/** A stream that has missed a revision, and been silent for this long, is opened again. */
const STREAM_TIMEOUT_MILLIS = 5000;

/** @type {(a: Revision, b: Revision) => number} */
const compareWindows = (a, b) => Date.parse(a.windowEnd) - Date.parse(b.windowEnd);

/** @type {(a: Revision, b: Revision) => boolean} */
export const isOlder = (a, b) => (compareWindows(a, b) || a.revision - b.revision) < 0;

export class History {
  /**
   * In the order of their publication.
   * @type {Revision[]}
   */
  revisions = [];
  /** @type {EventSource | undefined} */
  #stream;
  #lastEventAt = 0;
  #lastEventId;
  #minEnd;
  #onRevision;

  /**
   * @param {string} query selects the series and the scope
   * @param {number} minEnd windows that end earlier are left out
   * @param {number} firstTick
   * @param {(revision: Revision) => void} onRevision
   */
  constructor(query, minEnd, firstTick, onRevision) {
    this.query = query;
    this.#minEnd = new Date(minEnd).toISOString();
    this.#lastEventId = `${firstTick}_0`;
    this.#onRevision = onRevision;
    this.#connect();
  }

  close() {
    this.#stream?.close();
  }

  #connect() {
    this.close();
    this.#lastEventAt = Date.now();
    this.#stream = new EventSource(
      `trending/stream?${this.query}&titles=true&since=${this.#minEnd}&after=${this.#lastEventId}`,
    );
    this.#stream.onmessage = ({ data, lastEventId }) => {
      const revision = JSON.parse(data);
      [this.#lastEventAt, this.#lastEventId] = [Date.now(), lastEventId];
      this.#add(revision);
      this.#onRevision(revision);
    };
  }

  /**
   * Returns whether it was new.
   * @param {Revision} revision
   */
  #add(revision) {
    if (this.revisions.some((known) => known.windowEnd === revision.windowEnd && known.revision === revision.revision))
      return false;
    const isBefore = (/** @type {Revision} */ known) =>
      (Date.parse(known.asOf) - Date.parse(revision.asOf) || compareWindows(known, revision)) <= 0;
    this.revisions.splice(this.revisions.findLastIndex(isBefore) + 1, 0, revision);
    this.revisions.splice(0, this.revisions.length - MAX_REVISIONS);
    return true;
  }

  /**
   * Takes the newest board from the API. It has the current titles, and shows whether the stream works.
   * @param {Revision} board
   */
  addFetched(board) {
    const titles = new Map(board.entries.map(({ videoId, title }) => [videoId, title]));
    for (const entry of this.revisions.flatMap(({ entries }) => entries))
      if (titles.has(entry.videoId)) entry.title = titles.get(entry.videoId);
    const isMissed = this.#add(board) && board.revision > 0 && Date.now() - this.#lastEventAt > STREAM_TIMEOUT_MILLIS;
    // A browser gives a stream up after an error page, as from a proxy.
    if (isMissed || this.#stream?.readyState === EventSource.CLOSED) this.#connect();
  }

  /** The last revision of each window, by its end, in order. */
  getLastRevisions() {
    const sorted = this.revisions.toSorted((a, b) => compareWindows(a, b) || a.revision - b.revision);
    return new Map(sorted.map((revision) => [revision.windowEnd, revision]));
  }

  /**
   * What was the newest window at each tick before `board`, as it stands now if it has been left behind.
   * @param {Revision} board
   */
  getPast(board) {
    const lastRevisions = this.getLastRevisions();
    /** @type {Revision[]} */
    const past = [];
    for (const revisions of Map.groupBy(this.revisions, ({ asOf }) => asOf).values()) {
      const [newest, previous] = [revisions[revisions.length - 1], past.at(-1)];
      if (isOlder(newest, board) && (!previous || isOlder(previous, newest))) past.push(newest);
    }
    return past.map((then, index) =>
      (past[index + 1] ?? board).windowEnd === then.windowEnd ? then : (lastRevisions.get(then.windowEnd) ?? then),
    );
  }
}
