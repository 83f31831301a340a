// The mouse in a view: the wheel scrolls or zooms, a drag pans or paints, and a click is passed on.

const DRAG_PX = 4; // a click may slip by less
const WHEEL_PX = 30; // a touchpad's small steps add up to a slice

export function listen(view, state, on) {
  const { canvas } = view;
  let press = null, wheeled = 0;
  const handle = (type, handler) => canvas.addEventListener(type, (event) => view.shown && handler(event), { passive: false });

  handle("wheel", (event) => {
    event.preventDefault();
    if (press) return;
    const pixels = event.deltaY * (event.deltaMode ? WHEEL_PX : 1);
    if (event.ctrlKey || event.metaKey) {
      const place = view.placeOf(event);
      view.zoom(Math.exp(-Math.sign(pixels) * Math.min(Math.abs(pixels) / 100, 0.2)));
      view.hold(place, event);
      view.draw();
    } else if (Math.abs((wheeled += pixels)) >= WHEEL_PX) {
      on.scroll(view, -Math.sign(wheeled));
      wheeled = 0;
    }
  });

  handle("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    press = { event, place: view.placeOf(event) };
    if (state.tool && event.button === 0 && !event.shiftKey) {
      state.strokes.add((press.stroke = new Map()));
      brush(press.place);
    }
  });

  handle("pointermove", (event) => {
    view.pointer = event;
    if (press?.stroke) brush(view.placeOf(event));
    else if (press) {
      press.dragged ||= Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > DRAG_PX;
      if (press.dragged) view.hold(press.place, event);
    }
    if (press || state.tool) view.draw();
    on.hover();
  });

  handle("pointerup", () => {
    const ended = press, voxel = press && view.voxelAt(press.place);
    press = null;
    if (ended?.stroke) on.stroke(ended.stroke);
    else if (voxel && !ended.dragged && ended.event.button === 0) on.click(view, voxel, ended.event.shiftKey);
  });

  handle("pointercancel", () => {
    state.strokes.delete(press?.stroke);
    press = null;
  });

  handle("pointerleave", () => {
    view.pointer = null;
    view.draw();
    on.hover();
  });

  handle("contextmenu", (event) => event.preventDefault());

  // Discs from the stroke's last place to this one, since a quick hand skips pixels.
  function brush(to) {
    const { across, down } = view.plane, { spacing } = state.scan, from = press.place, radius = state.brushMm / 2;
    const steps = Math.ceil(Math.hypot(to[across] - from[across], to[down] - from[down])) || 1;
    const [wide, tall] = [across, down].map((axis) => Math.ceil(radius / spacing[axis]));
    for (let step = 1; step <= steps; step++) {
      const centre = from.map((at, axis) => at + ((to[axis] - at) * step) / steps);
      for (let v = -tall; v <= tall; v++) {
        for (let u = -wide; u <= wide; u++) {
          const voxel = view.voxelAt(centre.map((at, axis) => at + (axis === across ? u : axis === down ? v : 0)));
          const mm = voxel && Math.hypot(...[across, down].map((axis) => (voxel[axis] - centre[axis]) * spacing[axis]));
          if (voxel && (mm <= radius || (!u && !v))) press.stroke.set(voxel.join(), voxel);
        }
      }
    }
    press.place = to;
    view.draw();
  }
}
