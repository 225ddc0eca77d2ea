// Before the first paint. The admin site reads the same setting.
document.documentElement.dataset.theme = localStorage.getItem("theme") || "auto";
