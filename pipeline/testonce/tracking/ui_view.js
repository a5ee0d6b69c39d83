// `view` holds an experiment's id, the path of its table, and the state that the table starts in.
if (["", "#", "#/"].includes(location.hash)) history.replaceState(null, "", view.path);

const read = (key) => JSON.parse(localStorage.getItem(key) ?? "{}");
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const tableKey = `MLflowLocalStorage-1.1-ExperimentPage-["${view.experiment}"]-ReactComponentState`;
const offeredKey = `testonce.view.${view.experiment}`;
const [table, offered] = [read(tableKey), read(offeredKey)];

// Only a part that differs from the last offer is applied, so the reader's own changes stay.
for (const [part, value] of Object.entries(view.state)) {
  if (part in table && same(value, offered[part])) continue;
  if (Array.isArray(value)) {
    const added = (table[part] ?? []).filter((column) => !offered[part]?.includes(column));
    table[part] = [...new Set([...value, ...added])];
  } else {
    table[part] = typeof value === "string" ? table[part] || value : { ...table[part], ...value };
  }
}
localStorage.setItem(tableKey, JSON.stringify(table));
localStorage.setItem(offeredKey, JSON.stringify(view.state));

// Otherwise MLflow's links lead to its pages about traces, and its assistant covers the scores.
const defaults = {
  "mlflow.workflowType_v1": "machine_learning",
  "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": true,
};
for (const [key, value] of Object.entries(defaults)) {
  if (localStorage.getItem(key) === null) localStorage.setItem(key, JSON.stringify(value));
}
