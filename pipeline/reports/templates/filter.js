const filter = document.getElementById("filter");
const rows = [...document.querySelectorAll("#labels details")];
const names = rows.map((row) => row.querySelector("span").textContent.toLowerCase());
filter.hidden = rows.length <= 6;
filter.addEventListener("input", () => {
  const wanted = filter.value.trim().toLowerCase();
  rows.forEach((row, place) => (row.hidden = !names[place].includes(wanted)));
});
