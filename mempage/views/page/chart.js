// In the order of a step's `tokens`.
const SERIES = [["estimated", "prompt, estimated"], ["reported", "prompt, reported"], ["output", "output"]];
const MARGIN = { left: 56, right: 18, top: 12, bottom: 24 };

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

/** The model's steps in order of time. A click picks one, and a drag zooms. */
class Chart {
  constructor(messages, onpick) {
    const svg = (this.svg = shape("svg", { id: "chart", role: "img", "aria-label": "Tokens per step, with compactions marked" }));
    this.readout = element("p", { id: "readout", className: "muted" });
    this.legend = element("p", { id: "legend" });
    this.unzoom = button("Reset zoom", () => this.draw(this.all));
    this.panel = [heading("Tokens per step"), element("div", "list chart", this.readout, svg, this.legend, this.unzoom)];
    this.steps = this.all = Chart.stepsIn(messages);
    let pressed = null;
    const pointer = (event) => event.clientX - svg.getBoundingClientRect().left;
    svg.onpointerdown = (event) => (pressed = pointer(event));
    svg.onpointermove = (event) => this.steps.length && this.point(pointer(event), pressed);
    svg.onpointerleave = () => {
      pressed = null;
      this.rest();
    };
    svg.onpointerup = (event) => {
      const from = pressed, to = pointer(event);
      pressed = null;
      if (from === null || !this.steps.length) return;
      if (Math.abs(to - from) < 6) return onpick(this.steps[this.index(to)]);
      this.draw(this.steps.slice(this.index(Math.min(from, to)), this.index(Math.max(from, to)) + 1));
    };
    new ResizeObserver(() => svg.isConnected && this.draw(this.steps)).observe(svg);
  }

  static stepsIn(messages) {
    const steps = [], compacted = new Set();
    for (const message of messages) {
      if (message.role === "summary") compacted.add(message.thread);
      if (!message.tokens) continue;
      message.compacted = compacted.delete(message.thread);
      steps.push(message);
    }
    return steps.sort((a, b) => a.at - b.at);
  }

  x(index) {
    return MARGIN.left + (this.steps.length > 1 ? index / (this.steps.length - 1) : 0.5) * this.span;
  }

  index(x) {
    return Math.round(Math.min(Math.max((x - MARGIN.left) / this.span, 0), 1) * (this.steps.length - 1));
  }

  draw(steps) {
    this.steps = steps;
    const { width, height } = this.svg.getBoundingClientRect();
    this.span = width - MARGIN.left - MARGIN.right;
    this.floor = height - MARGIN.bottom;
    const peaks = SERIES.map((_, side) => steps.reduce((most, step) => Math.max(most, step.tokens[side]), 0));
    const peak = Math.max(...peaks, 10);
    const unit = 10 ** Math.floor(Math.log10(peak));
    const top = Math.ceil(peak / unit) * unit;
    this.y = (tokens) => this.floor - (tokens / top) * (this.floor - MARGIN.top);
    const drawn = [...SERIES.keys()].filter((side) => peaks[side]);
    this.cursor = shape("rect", { class: "cursor", y: MARGIN.top, height: this.floor - MARGIN.top });
    this.svg.replaceChildren(...(steps.length
      ? [...this.axes(top), ...this.compactions(), ...drawn.flatMap((side) => this.line(side)), this.cursor]
      : [shape("text", { x: "50%", y: "45%", "text-anchor": "middle" }, "No model steps yet.")]));
    const keys = [...drawn.map((side) => SERIES[side]), ["compaction", "compaction"]];
    this.legend.replaceChildren(...keys.map(([kind, label]) => element("span", kind, label)));
    this.unzoom.hidden = steps.length === this.all.length;
    this.rest();
  }

  axes(top) {
    const levels = [0, top / 2, top].flatMap((tokens) => [
      shape("path", { class: "grid", d: `M${MARGIN.left},${this.y(tokens)}h${this.span}` }),
      shape("text", { x: MARGIN.left - 8, y: this.y(tokens) + 4, "text-anchor": "end" }, number(tokens)),
    ]);
    const last = this.steps.length - 1;
    const gaps = Math.min(Math.max(Math.floor(this.span / 230), 1), last);
    const times = Array.from({ length: gaps + 1 }, (_, tick) => {
      const at = gaps && Math.round((tick / gaps) * last);
      const anchor = gaps && tick === 0 ? "start" : gaps && tick === gaps ? "end" : "middle";
      return shape("text", { x: this.x(at), y: this.floor + 16, "text-anchor": anchor }, this.steps[at].time);
    });
    return [...levels, ...times];
  }

  compactions() {
    const places = [...new Set(this.steps.flatMap((step, at) => (step.compacted ? [Math.round(this.x(at))] : [])))];
    const flags = shape("path", { class: "flag", d: places.map((x) => `M${x - 4},${MARGIN.top - 7}h8l-4,7z`).join("") });
    // So many rules would hide the lines.
    if (places.length > this.span / 12) return [flags];
    return [flags, shape("path", { class: "compaction", d: places.map((x) => `M${x},${MARGIN.top}V${this.floor}`).join("") })];
  }

  /** Steps that share a column of pixels are drawn as their lowest and highest. */
  line(side) {
    const columns = new Map();
    this.steps.forEach(({ tokens }, at) => {
      if (!tokens[side]) return;
      const x = Math.round(this.x(at));
      const [low, high] = columns.get(x) ?? [Infinity, 0];
      columns.set(x, [Math.min(low, tokens[side]), Math.max(high, tokens[side])]);
    });
    const xs = [...columns.keys()];
    const d = "M" + xs.map((x) => columns.get(x).map((tokens) => `${x},${this.y(tokens).toFixed(1)}`).join("L")).join("L");
    const kind = SERIES[side][0];
    const area = shape("path", { class: `${kind} area`, d: `${d}L${xs.at(-1)},${this.floor}H${xs[0]}z` });
    return [...(side ? [] : [area]), shape("path", { class: kind, d })];
  }

  point(x, pressed) {
    const step = this.steps[this.index(x)];
    const ends = [x, pressed ?? x].map((end) => this.x(this.index(end)));
    this.cursor.setAttribute("x", Math.min(...ends) - 1);
    this.cursor.setAttribute("width", Math.abs(ends[0] - ends[1]) + 2);
    const figures = SERIES.map(([kind], side) => step.tokens[side] && `${number(step.tokens[side])} ${kind}`);
    this.readout.textContent = [step.time, ...figures, step.compacted && "after a compaction"].filter(Boolean).join(" · ");
  }

  rest() {
    this.cursor.setAttribute("width", 0);
    this.readout.textContent = this.steps.length ? `${count(this.steps.length, "step")}. Click one to read it, or drag to zoom.` : "";
  }
}
