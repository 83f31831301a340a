// Requests about this page's scan. Addresses are relative, so they carry the token and work through a tunnel.

const SLICES_KEPT = 100;
const about = { id: new URLSearchParams(location.search).get("id") ?? "" };
const slices = new Map();

async function ask(name, query = {}, options = {}) {
  const response = await fetch(`api/${name}?${new URLSearchParams({ id: about.id, ...query })}`, options).catch(() => {
    throw new Error("No answer, so this was not done. Is monai-lung review still running? Earlier decisions are saved.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { stale: response.status === 409 });
  return response;
}

const json = async (...request) => (await ask(...request)).json();

export const neighbours = () => json("neighbours");
export const findings = () => json("findings", { content: about.content });
export const decide = (body) => json("decide", { content: about.content }, { method: "POST", body: JSON.stringify(body) });
export const leave = () => ask("leave", {}, { method: "POST", keepalive: true }).catch(() => {});

export async function open() {
  const scan = await json("open");
  about.content = scan.content;
  return scan;
}

// HU of a slice, or their maximum over the slices within `reach` of it.
export function plane(axis, index, reach) {
  const key = [axis, index, reach].join();
  if (!slices.has(key)) {
    const hu = ask("plane", { content: about.content, axis, index, reach })
      .then(async (response) => new Int16Array(await response.arrayBuffer()));
    hu.catch(() => slices.delete(key));
    slices.set(key, hu);
    if (slices.size > SLICES_KEPT) slices.delete(slices.keys().next().value);
  }
  return slices.get(key);
}
