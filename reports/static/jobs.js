// Follows each unfinished job, and reloads the page when one ends.
async function follow(row) {
  try {
    const job = await (await fetch(`/api/v1/jobs/${row.dataset.job}`)).json();
    if (job.status !== "queued" && job.status !== "running") return location.reload();
    row.querySelector("progress").value = job.progress;
    row.querySelector("[data-status]").textContent = job.status;
  } catch {
    row.querySelector("[data-status]").textContent = "waiting for the server";
  }
  setTimeout(follow, 1000, row);
}
document.querySelectorAll("[data-job]").forEach(follow);
