//! The eviction API: a delete that budgets may refuse.

use serde_json::json;

use super::{Answer, Cluster, Kind, Object, Request, count, failure, rest::status, text};

impl Cluster {
    pub(super) fn answer_eviction(&mut self, request: &Request, pod: &Object) -> Answer {
        let is_guarded =
            !pod.is_deleting() && !matches!(text(&pod["status"]["phase"]), "Pending" | "Succeeded" | "Failed");
        let selects = |budget: &&Object| is_guarded && pod.has_labels(&budget["spec"]["selector"]["matchLabels"]);
        let budgets: Vec<_> = self.all(Kind::Budget).filter(selects).cloned().collect();
        let refusal = match &budgets[..] {
            [] => None,
            [budget] => self.draw_on(budget, pod),
            _ => Some(failure(500, "", "This pod has more than one PodDisruptionBudget")),
        };
        refusal.unwrap_or_else(|| match self.answer_delete(request, pod) {
            (200, _) => (201, json!({ "kind": "Status", "status": "Success", "code": 201 }).to_string()),
            refusal => refusal,
        })
    }

    /// Takes one disruption off the budget, or refuses.
    fn draw_on(&mut self, budget: &Object, pod: &Object) -> Option<Answer> {
        let figure = |field| count(&budget["status"][field]);
        let is_met = figure("currentHealthy") >= figure("desiredHealthy") && figure("desiredHealthy") > 0;
        if !pod.is_ready() && is_met {
            return None;
        }
        if figure("disruptionsAllowed") == 0 || figure("observedGeneration") < count(&budget["metadata"]["generation"])
        {
            let mut refusal = status(429, "TooManyRequests", "the pod's disruption budget forbids it");
            refusal["details"] = json!({ "causes": [{ "reason": "DisruptionBudget" }] });
            return Some((429, refusal.to_string()));
        }
        let left = figure("disruptionsAllowed") - 1;
        self.edit(Kind::Budget, budget.name(), json!({ "status": { "disruptionsAllowed": left } }));
        None
    }
}
