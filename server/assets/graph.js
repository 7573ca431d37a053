// Draws the operators from left to right, each one column after the last that it reads.

import { bytes, setChildren, svg } from "./page.js";

/** @typedef {{ name: string, stateful: boolean, inputs: number[], stateBytes: number }} Operator */

const [WIDTH, HEIGHT, ACROSS, DOWN] = [112, 50, 132, 70];

/** @type {(picture: Element, operators: Operator[]) => void} */
export function drawGraph(picture, operators) {
  /** @type {{ x: number, y: number }[]} */
  const places = [];
  for (const { inputs } of operators) {
    const x = Math.max(-ACROSS, ...inputs.map((input) => places[input].x)) + ACROSS;
    let y = inputs.length ? places[inputs[0]].y : 0;
    while (places.some((other) => other.x === x && other.y === y)) y += DOWN;
    places.push({ x, y });
  }
  const edges = operators.flatMap(({ inputs }, at) =>
    inputs.map((input) => {
      const [from, to] = [places[input], places[at]];
      const [start, middle] = [from.x + WIDTH, (from.x + WIDTH + to.x) / 2];
      const [y1, y2] = [from.y + HEIGHT / 2, to.y + HEIGHT / 2];
      return svg("path", { class: "edge", d: `M${start} ${y1}C${middle} ${y1} ${middle} ${y2} ${to.x} ${y2}` });
    }),
  );
  const nodes = operators.map(({ name, stateful, stateBytes }, at) => {
    const hasSize = stateful || stateBytes > 0;
    return svg(
      "g",
      { class: hasSize ? "node stateful" : "node", transform: `translate(${places[at].x} ${places[at].y})` },
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
      svg("text", { x: WIDTH / 2, y: hasSize ? 22 : 30 }, name),
      svg("text", { x: WIDTH / 2, y: 39, class: "size" }, hasSize ? bytes(stateBytes) : ""),
    );
  });
  const [width, height] = [
    Math.max(0, ...places.map(({ x }) => x)) + WIDTH,
    Math.max(0, ...places.map(({ y }) => y)) + HEIGHT,
  ];
  picture.setAttribute("viewBox", `-2 -2 ${width + 4} ${height + 4}`);
  setChildren(picture, [...edges, ...nodes]);
}
