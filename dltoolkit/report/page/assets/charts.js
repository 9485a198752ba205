// Drawing charts, their tooltips, and zooming.

const LEGEND_ENTRY = 150; // Pixels.
const LOG_ERRORS = 1;
const DEEPEST_ZOOM = 1e6;
const tip = document.getElementById("tip");

// A tooltip is only ever text, whatever a trace has put into it.
function showTip(_handler, event, _item, value) {
  tip.hidden = value == null || value === "";
  if (tip.hidden) return;
  const pairs = () => Object.entries(value).map(([key, text]) => `${key}: ${text}`);
  tip.textContent = typeof value === "object" ? pairs().join("\n") : value.replaceAll(" · ", "\n");
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  const below = event.clientY + 16;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - width - 20))}px`;
  tip.style.top = `${below + height < innerHeight ? below : event.clientY - height - 8}px`;
}
addEventListener("scroll", () => { tip.hidden = true; }, { passive: true });

class Figure {
  constructor(element) {
    this.element = element;
    this.plot = element.querySelector(".plot");
    element.querySelector("[data-save]").addEventListener("click", async () => {
      const detail = { text: await this.view.toSVG(), type: "image/svg+xml", ending: "svg" };
      element.dispatchEvent(new CustomEvent("save", { bubbles: true, detail }));
    });
    if ("zooms" in this.plot.dataset) this.listen();
  }

  async draw() {
    const width = this.plot.clientWidth;
    if (!width || width === this.width) return;
    this.width = width;
    const spec = JSON.parse(this.element.querySelector("script").textContent);
    spec.width = Math.max(width, spec.usermeta?.leastWidth ?? 0);
    this.plot.classList.toggle("wide", spec.width > width);
    spec.config.legend.columns = Math.max(2, Math.floor(width / LEGEND_ENTRY) - 1);
    spec.config.legend.labelLimit = width / 3.4;
    this.view?.finalize();
    // `ast` interprets the chart's expressions, since the page's policy forbids eval.
    const options = { mode: "vega-lite", renderer: "svg", ast: true, actions: false };
    Object.assign(options, { tooltip: showTip, defaultStyle: false, logLevel: LOG_ERRORS });
    this.view = (await vegaEmbed(this.plot, spec, options)).view;
    this.plot.style.minHeight = "";
    if ("zooms" in this.plot.dataset) {
      this.whole = [this.view.signal("lo"), this.view.signal("hi")];
      this.show(...(this.range ?? this.whole));
      this.view.addEventListener("click", (_event, item) => {
        const { x0, x1 } = item?.datum ?? {};
        if (x1 > x0 && !this.dragged) this.show(x0 - (x1 - x0) / 20, x1 + (x1 - x0) / 20);
      });
    }
    this.element.dataset.drawn = "";
  }

  show(lo, hi) {
    const [first, last] = this.whole;
    const span = Math.min(Math.max(hi - lo, (last - first) / DEEPEST_ZOOM), last - first);
    lo = Math.max(first, Math.min(lo, last - span));
    this.range = [lo, lo + span];
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.view.signal("lo", this.range[0]).signal("hi", this.range[1]).runAsync();
    });
  }

  zoom(factor, at = 0.5) {
    const [lo, hi] = this.range;
    const fixed = lo + (hi - lo) * at;
    this.show(fixed - (fixed - lo) * factor, fixed + (hi - fixed) * factor);
  }

  move(share) {
    const [lo, hi] = this.range;
    this.show(lo + (hi - lo) * share, hi + (hi - lo) * share);
  }

  press(key) {
    const action = {
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      ArrowLeft: () => this.move(-0.25),
      ArrowRight: () => this.move(0.25),
      0: () => this.show(...this.whole),
    }[key];
    if (this.range) action?.();
    return Boolean(action);
  }

  listen() {
    const { plot } = this;
    for (const button of this.element.querySelectorAll("[data-key]")) {
      button.addEventListener("click", () => this.press(button.dataset.key));
    }
    plot.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (this.press(event.key)) event.preventDefault();
    });
    plot.addEventListener("wheel", (event) => {
      if (!this.range || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      const x = event.clientX - plot.getBoundingClientRect().left - this.view.origin()[0];
      this.zoom(Math.exp(Math.max(-40, Math.min(event.deltaY, 40)) / 100), x / this.view.width());
    }, { passive: false });
    let lastX;
    plot.addEventListener("pointerdown", (event) => {
      lastX = event.clientX;
      this.dragged = false;
    });
    plot.addEventListener("pointermove", (event) => {
      if (!this.range || event.buttons !== 1 || lastX === undefined) return;
      this.dragged ||= Math.abs(event.clientX - lastX) > 3;
      if (!this.dragged) return;
      this.move((lastX - event.clientX) / this.view.width());
      lastX = event.clientX;
    });
  }
}

const figures = [...document.querySelectorAll(".chart")].map((element) => new Figure(element));

// One at a time, so that the page can be read and scrolled meanwhile.
async function drawAll() {
  for (const figure of figures) {
    await new Promise((resolve) => setTimeout(resolve));
    await figure.draw().catch((error) => {
      figure.plot.textContent = "This chart could not be drawn.";
      console.error(error);
    });
  }
  document.documentElement.dataset.ready = "";
}

let drawing = drawAll();
addEventListener("resize", () => { drawing = drawing.then(drawAll); });
