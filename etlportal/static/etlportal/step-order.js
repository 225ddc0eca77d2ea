"use strict";

// A plan's steps are posted in the order in which the page has them.
{
  function announce(step, list) {
    const position = [...list.children].indexOf(step) + 1;
    const news = position ? `is now step ${position} of ${list.children.length}` : "was removed";
    document.getElementById("order-news").textContent = `${step.dataset.name} ${news}.`;
    list.dispatchEvent(new Event("input", { bubbles: true }));
  }

  on("click", "[data-move]", (button) => {
    const step = button.closest("li"), list = step.parentElement;
    // The neighbour moves, so that the button keeps the focus.
    if (button.dataset.move === "up") step.after(step.previousElementSibling ?? "");
    if (button.dataset.move === "down") step.before(step.nextElementSibling ?? "");
    if (button.dataset.move === "out") {
      step.remove();
      document.getElementById("job_to_add").focus();
    }
    announce(step, list);
  });

  on("dragstart", "[data-reorder] > li", (step, event) => {
    event.dataTransfer.setData("text/plain", step.dataset.name);
    step.classList.add("dragged");
  });
  on("dragover", "[data-reorder] > li", (step, event) => {
    const dragged = step.parentElement.querySelector(".dragged");
    if (!dragged) return;
    event.preventDefault();
    const { top, height } = step.getBoundingClientRect();
    if (step !== dragged) step[event.clientY < top + height / 2 ? "before" : "after"](dragged);
  });
  on("drop", "[data-reorder]", (_, event) => event.preventDefault());
  on("dragend", "[data-reorder] > li", (step) => {
    step.classList.remove("dragged");
    announce(step, step.parentElement);
  });
}
