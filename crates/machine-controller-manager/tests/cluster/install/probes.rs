//! Waiting on a controller's endpoints.

use mcm_sandbox::Controller;

use crate::world::until;

pub async fn until_ready(controller: &Controller) {
    until("the controller is ready", async || controller.get("/readyz").await.is_ok_and(|(code, _)| code == 200)).await;
}

/// Waits until the controller's metrics have this line.
pub async fn until_metric(controller: &Controller, line: &str) {
    let has_line = |(_, body): (u16, String)| body.lines().any(|it| it == line);
    until(line, async || controller.get("/metrics").await.is_ok_and(has_line)).await;
}
