// Lines two lists up, as `diff` does.

/**
 * Pairs the items of a longest common subsequence. The items between two such pairs stand side by side.
 * @param {string[]} left
 * @param {string[]} right
 * @returns {[number, number][]} For each row, its index in each list, or -1 where it has none.
 */
export function align(left, right) {
  // `common[i][j]` is the length of the longest subsequence that the lists share from `i` and from `j` on.
  const common = Array.from({ length: left.length + 1 }, () => new Uint32Array(right.length + 1));
  for (let i = left.length - 1; i >= 0; i--) {
    for (let j = right.length - 1; j >= 0; j--) {
      common[i][j] = left[i] === right[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  /** @type {[number, number][]} */
  const rows = [];
  let [i, j] = [0, 0];
  while (i < left.length || j < right.length) {
    const [firstLeft, firstRight] = [i, j];
    while (left[i] !== right[j]) {
      if (j === right.length || (i < left.length && common[i + 1][j] >= common[i][j + 1])) i++;
      else j++;
    }
    for (let [l, r] = [firstLeft, firstRight]; l < i || r < j; l++, r++) rows.push([l < i ? l : -1, r < j ? r : -1]);
    if (i < left.length) rows.push([i++, j++]);
  }
  return rows;
}
