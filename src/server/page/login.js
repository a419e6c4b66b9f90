// The form that asks for the API's token. The token is kept until the tab is closed.

import { byId, show } from "./dom.js";

/** Resolves when a token has been entered. @returns {Promise<void>} */
export function askForToken() {
  const wasWrong = sessionStorage.getItem("token") !== null;
  sessionStorage.removeItem("token");
  byId("login").hidden = false;
  byId("token").setAttribute("aria-invalid", `${wasWrong}`);
  byId("token").focus();
  show("login-error", wasWrong && "That token is wrong.");
  return new Promise((resolve) => {
    byId("login").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("token", byId("token").value.replace(/[^!-~]/g, ""));
      byId("token").value = "";
      show("login-error");
      resolve();
    };
  });
}

export function hideLogin() {
  byId("login").hidden = true;
}
