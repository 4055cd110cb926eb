// The parts of a record, most important first, as `[name, posterior]` pairs.

export const rankedCategories = ({ categories }) =>
  Object.entries(categories).sort(([, a], [, b]) => b.probability - a.probability);

export const rankedArms = ({ arms, winner }) =>
  Object.entries(arms).sort(
    ([first, a], [second, b]) =>
      (second === winner) - (first === winner) ||
      // Differences that the page does not show would only make rows jump about.
      Math.round(1000 * b.p_best) - Math.round(1000 * a.p_best) ||
      b.probability - a.probability,
  );
