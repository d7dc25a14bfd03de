// The scores that are shown for a job. They are those of its best weights, which predict and
// export use. The job's `metrics` are only its last rows.

/** `{step, sets, chosenBy}`: the metrics by evaluation set, and which step they are of. Without a
 * best they are the last evaluation's, whose step is known only if the job does not train or has
 * succeeded. */
export function scoresOf(job) {
  if (!job.best) {
    const { train, ...sets } = job.metrics;
    const known = Object.keys(sets).length > 0 && (!train || job.state === "succeeded");
    return { step: known ? job.step : null, sets };
  }
  const { step, metric, value, metrics = {} } = job.best;
  const [split, name] = metric.split(/\/(.*)/);
  const sets = { [split]: { [name]: value, ...metrics[split] }, ...metrics };
  return { step, sets, chosenBy: metric };
}

/** Lists each score as ["val/auc", value]. */
export const listScores = ({ sets }) =>
  Object.entries(sets).flatMap(([split, values]) =>
    Object.entries(values)
      .filter(([name]) => name !== "examples")
      .map(([name, value]) => [`${split}/${name}`, value]),
  );

/** The scores of the first evaluation set, with the loss last, since it is the least familiar. */
export function mainScores({ sets }) {
  const first = Object.entries(sets).find(([split]) => split !== "train");
  const scores = first ? listScores({ sets: { [first[0]]: first[1] } }) : listScores({ sets });
  const isLoss = ([name]) => name.endsWith("/loss");
  return [...scores.filter((score) => !isLoss(score)), ...scores.filter(isLoss)];
}
