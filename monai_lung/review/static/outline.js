// One finding's voxels. Voxels are [slice, row, column] of the axial scan, as everywhere on this page.

export class Outline {
  constructor({ corner, shape, bits }) {
    Object.assign(this, { corner, shape, bits: Uint8Array.from(atob(bits), (letter) => letter.charCodeAt(0)) });
  }

  holds(voxel) {
    let place = 0;
    for (let axis = 0; axis < 3; axis++) {
      const at = voxel[axis] - this.corner[axis];
      if (at < 0 || at >= this.shape[axis]) return false;
      place = place * this.shape[axis] + at;
    }
    return Boolean(this.bits[place >> 3] & (128 >> (place & 7)));
  }

  // Whether it shows at a voxel of a slab.
  showsAt(voxel, axis, reach) {
    const probe = [...voxel];
    for (probe[axis] -= reach; probe[axis] <= voxel[axis] + reach; probe[axis]++) if (this.holds(probe)) return true;
    return false;
  }

  // The borders between its voxels and the others in a slab, each as [across, down, across, down].
  edges({ axis, down, across }, index, reach) {
    const { corner, shape } = this, key = [axis, index, reach].join();
    if (index + reach < corner[axis] || index - reach >= corner[axis] + shape[axis]) return [];
    if (this.last?.key === key) return this.last.edges;
    const edges = [], voxel = [index, index, index], above = new Array(shape[across] + 1).fill(false);
    for (let row = 0; row <= shape[down]; row++) {
      for (let column = 0, before = false; column <= shape[across]; column++) {
        const u = (voxel[across] = corner[across] + column) - 0.5, v = (voxel[down] = corner[down] + row) - 0.5;
        const inside = this.showsAt(voxel, axis, reach);
        if (inside !== before) edges.push([u, v, u, v + 1]);
        if (inside !== above[column]) edges.push([u, v, u + 1, v]);
        before = above[column] = inside;
      }
    }
    this.last = { key, edges };
    return edges;
  }
}
