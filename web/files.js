// Files in and out of the page. The viewer calls these through viewer/src/browser.rs.
// A list of files is an array of [path, File], with paths as the user sees them, such as "logs/seed_0/progress.csv".

const lockstep = {
  pickedFiles(input) {
    const files = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
    // Picking the same file again is then a change too.
    input.value = "";
    return files;
  },

  async droppedFiles(transfer) {
    const fromHandle = async (handle, path) => {
      if (handle.kind === "file") return [[path, await handle.getFile()]];
      const children = [];
      for await (const child of handle.values()) children.push(fromHandle(child, `${path}/${child.name}`));
      return (await Promise.all(children)).flat();
    };
    const fromEntry = async (entry, path) => {
      if (entry.isFile) return [[path, await new Promise((...ends) => entry.file(...ends))]];
      const [reader, children] = [entry.createReader(), []];
      // Entries come in batches, until an empty one.
      for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
        children.push(...batch.map((child) => fromEntry(child, `${path}/${child.name}`)));
      }
      return (await Promise.all(children)).flat();
    };
    // The items are gone once the drop event returns, so all is asked of them before the first await.
    // Handles are Chromium's alone, and its entries cannot be read from file://.
    const items = [...transfer.items].filter((item) => item.kind === "file");
    const lists = items.map(async (item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      if (!entry?.isDirectory) return [[file.name, file]];
      const handle = await item.getAsFileSystemHandle?.();
      return handle ? fromHandle(handle, entry.name) : fromEntry(entry, entry.name);
    });
    return (await Promise.all(lists)).flat();
  },

  async fetchFiles(address) {
    const response = await fetch(address, { cache: "no-cache" });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const name = decodeURIComponent(new URL(address, location.href).pathname.split("/").pop());
    return [[name, await response.blob()]];
  },

  // Something that changes whenever the file at the address does.
  async fetchVersion(address) {
    const { headers } = await fetch(address, { method: "HEAD", cache: "no-store" });
    return headers.get("ETag") ?? headers.get("Last-Modified") ?? "";
  },

  save(name, content, type) {
    const href = URL.createObjectURL(new Blob([content], { type }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },

  async rasterize(svg, scale) {
    const image = new Image();
    image.src = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
    await image.decode();
    const canvas = new OffscreenCanvas(image.width * scale, image.height * scale);
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    URL.revokeObjectURL(image.src);
    return canvas.convertToBlob();
  },
};
