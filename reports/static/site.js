// Copying commands, the job form, jobs under way, and the views of a one-file report.
(() => {
  const all = (selector) => document.querySelectorAll(selector);
  // A page opened with a token in its address may not fetch a relative one.
  const jobs = (id = "") => `${location.origin}/api/v1/jobs${id && "/" + id}`;

  for (const button of all("button.copy")) {
    button.addEventListener("click", async () => {
      const code = button.previousElementSibling;
      getSelection().selectAllChildren(code);
      const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
      button.textContent = copied ? "Copied" : "Selected";
    });
  }

  for (const form of all("form.job")) {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const given = new FormData(form);
      const job = { labels: {} };
      for (const name of ["subjects", "functions", "dtypes"]) job[name] = given.getAll(name);
      const named = given.get("named").split(/,(?![^()]*\))/).map((name) => name.trim()).filter(Boolean);
      job.functions = [...job.functions.flatMap((base) => given.getAll("forms").map((form) => form.replace("F", base))), ...named];
      for (const name of ["out_dtype", "sweep", "range", "against"]) if (given.get(name).trim()) job[name] = given.get(name);
      for (const name of ["branch", "commit"]) if (given.get(name).trim()) job.labels[name] = given.get(name).trim();
      const alert = form.querySelector("[role=alert]");
      const empty = ["subjects", "functions", "dtypes"].find((name) => !job[name].length);
      if (empty) return (alert.textContent = `Choose at least one of the ${empty}.`);
      try {
        const answer = await fetch(jobs(), { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(job) });
        const body = await answer.json();
        if (answer.ok) location.assign(`/jobs/${body.id}`);
        else alert.textContent = body.detail;
      } catch {
        alert.textContent = "The server did not answer.";
      }
    });
  }

  async function follow(row) {
    const status = row.querySelector("[data-status]");
    try {
      const job = await (await fetch(jobs(row.dataset.job))).json();
      if (["done", "failed", "cancelled"].includes(job.status)) {
        if (!document.querySelector("form.job")?.contains(document.activeElement)) return location.reload();
        return (status.textContent = job.status);
      }
      row.querySelector("progress").value = job.progress;
      status.textContent = job.status;
    } catch {
      status.textContent = "waiting for the server";
    }
    setTimeout(follow, 700, row);
  }
  for (const row of all("[data-job]")) {
    follow(row);
    row.querySelector("button")?.addEventListener("click", async ({ target }) => {
      const answer = await fetch(jobs(row.dataset.job), { method: "DELETE" });
      if (!answer.ok) target.replaceWith((await answer.json()).detail);
    });
  }

  const views = [...all("section.view")];
  function show() {
    const chosen = views.find((view) => `#${view.id}` === location.hash) ?? views[0];
    for (const view of views) view.hidden = view !== chosen;
    scrollTo(0, 0);
  }
  if (views.length) { show(); addEventListener("hashchange", show); }
})();
