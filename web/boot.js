// Starts the viewer and its worker, from files beside the page or from copies that `trainer` embedded in it.

// The content of an embedded file, or null. They are base64, so no name or value can end their element.
lockstep.embedded = (id) => {
  const text = document.getElementById(id)?.textContent;
  if (text === undefined) return null;
  if (Uint8Array.fromBase64) return new Blob([Uint8Array.fromBase64(text)]);
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return new Blob([bytes]);
};

(async () => {
  const part = async (name) => {
    const packed = lockstep.embedded(name);
    return packed ? new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))) : fetch(name);
  };
  const [glue, module] = await Promise.all([
    part("viewer.js").then((response) => response.text()),
    part("viewer_bg.wasm").then(async (response) => WebAssembly.compile(await response.arrayBuffer())),
  ]);
  const script = (...parts) => URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));

  // A classic worker from a blob is the only kind that a page on file:// may start.
  const inWorker = ({ data: module, ports: [port] }) => {
    self.lockstep = { port: () => port };
    wasm_bindgen({ module_or_path: module }).catch(reportError);
  };
  const workerScript = script(glue, `\nonmessage = ${inWorker};`);
  let port, reportCrash;
  // The page's end of the channel outlives a worker that dies: the next message starts another.
  const link = { postMessage: (...message) => (port ??= startWorker()).postMessage(...message) };
  const startWorker = () => {
    const worker = new Worker(workerScript);
    // A port holds its messages until the other end listens, so the page need not wait for the worker.
    const { port1, port2 } = new MessageChannel();
    worker.postMessage(module, [port2]);
    port1.onmessage = (event) => link.onmessage(event);
    worker.onerror = (event) => {
      event.preventDefault();
      worker.terminate();
      port = worker.onerror = port1.onmessage = null;
      reportCrash?.(event.message ?? "");
    };
    return port1;
  };
  port = startWorker();
  lockstep.port = () => link;
  lockstep.onWorkerError = (report) => (reportCrash = report);
  // The page's own module cannot go on after a trap, and would leave a page that only looks alive.
  addEventListener("error", ({ error }) => {
    if (!(error instanceof WebAssembly.RuntimeError)) return;
    document.body.textContent = "Lockstep stopped, perhaps for lack of memory. Reload the page, or use the command line.";
  });

  await new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: script(glue), onload, onerror }));
  });
  await wasm_bindgen({ module_or_path: module });
})().catch((error) => {
  document.body.textContent = `Lockstep could not start (${error}). It needs a current browser, and a web server unless it is a single-file report.`;
});
