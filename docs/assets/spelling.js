// Function names match regardless of letter case, spaces, hyphens and underscores.
export const normaliseName = (name) => name.toLowerCase().replace(/[\s_-]/g, "");
