// A Task makes one kind of request to the server. Its result is greyed and made inert as soon as it is out of date.
class Task {
  constructor(name, show, refused = () => {}) {
    Object.assign(this, { name, show, refused, status: $(`${name}-status`), result: $(name) });
    this.status.querySelector("[data-act=cancel]").onclick = () => this.stop("Cancelled.", true);
    this.status.querySelector("[data-act=retry]").onclick = () => this.run(...this.last);
  }

  // Aborting the request is what stops the work on the server.
  stop(words = "", canRetry = false) {
    this.request?.abort();
    this.setStale(true);
    this.say(words && this.result?.hidden === false ? `${words} The greyed figures are out of date.` : words, null, canRetry);
  }

  async run(choice, view = this.name) {
    this.stop();
    const { signal } = (this.request = new AbortController());
    this.last = [choice, view];
    this.say("Working…", {});
    try {
      const { result, error } = await this.read(view, choice, signal);
      if (signal.aborted) return;
      if (!result) {
        this.stop(error || "The work was cut short.", true);
        return error && this.refused();
      }
      if (this.result) this.result.hidden = false;
      await this.show(result);
      if (signal.aborted) return;
      this.setStale(false);
      this.say("");
    } catch (error) {
      if (!signal.aborted) this.stop(`No answer came (${error.message}). Is tallyveil still running?`, true);
    }
  }

  async read(view, choice, signal) {
    const headers = { "Content-Type": "application/json" };
    const reply = await fetch(`decide/${view}${location.search}`, { method: "POST", headers, body: JSON.stringify(choice), signal });
    if (!reply.ok) throw new Error(reply.statusText);
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    let pending = "", message = {};
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (pending + chunk.value).split("\n");
      pending = lines.pop();
      if (lines.length) message = JSON.parse(lines.at(-1));
      if (message.label && !signal.aborted) this.say(`${message.label}…`, message);
    }
    return message;
  }

  setStale(isStale) {
    if (!this.result) return;
    this.result.classList.toggle("stale", isStale);
    this.result.inert = isStale;
  }

  say(words, progress = null, canRetry = false) {
    const [text, bar, cancel, retry] = this.status.children;
    this.status.hidden = !words;
    if (text.textContent !== words) text.textContent = words;
    cancel.hidden = !progress;
    bar.hidden = !progress?.total;
    retry.hidden = !canRetry;
    if (progress?.total) bar.value = progress.done / progress.total;
  }
}
