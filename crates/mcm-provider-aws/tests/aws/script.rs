//! A server on loopback that gives prepared replies in AWS's wire format, and records the requests.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use mcm_provider_aws::Aws;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::example::policy_allows;

pub const ASSUME_ROLE: &str = "AssumeRoleWithWebIdentity";

/// The reply to one request, which must be for this action.
#[derive(Clone)]
pub struct Step {
    action: &'static str,
    /// Without one, the connection is broken.
    reply: Option<(u16, String)>,
    repeats: bool,
    was_given: bool,
}

impl Step {
    pub fn raw(action: &'static str, status: u16, body: impl Into<String>) -> Self {
        Self { action, reply: Some((status, body.into())), repeats: false, was_given: false }
    }

    pub fn ok(action: &'static str, content: &str) -> Self {
        Self::raw(action, 200, format!("<{action}Response>{content}</{action}Response>"))
    }

    pub fn error(action: &'static str, status: u16, name: &str) -> Self {
        let error = format!("<Error><Code>{name}</Code><Message>as scripted</Message></Error>");
        let body = match action {
            ASSUME_ROLE => format!("<ErrorResponse>{error}</ErrorResponse>"),
            _ => format!("<Response><Errors>{error}</Errors></Response>"),
        };
        Self::raw(action, status, body)
    }

    pub fn hang_up(action: &'static str) -> Self {
        Self { action, reply: None, repeats: false, was_given: false }
    }

    /// Gives this reply to all further requests too.
    pub fn forever(self) -> Self {
        Self { repeats: true, ..self }
    }
}

#[derive(Clone)]
pub struct Request {
    pub form: BTreeMap<String, String>,
    pub headers: HeaderMap,
}

impl Request {
    /// The parameters that start with `prefix`, as sorted `name=value` words without it.
    pub fn under(&self, prefix: &str) -> String {
        let words =
            self.form.iter().filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix(prefix)?)));
        words.collect::<Vec<_>>().join(" ")
    }

    /// The access key, the date, the region and the service that it was signed for.
    pub fn signed_for(&self) -> Vec<&str> {
        let (_, scope) = self.headers["authorization"].to_str().unwrap().split_once("Credential=").unwrap();
        scope.split('/').take(4).collect()
    }
}

#[derive(Default)]
struct Progress {
    steps: VecDeque<Step>,
    requests: Vec<Request>,
    surprises: Vec<String>,
}

/// When dropped, it fails the test unless exactly the scripted requests came, and the example's policy allows them.
pub struct Script {
    endpoint: String,
    progress: Arc<Mutex<Progress>>,
}

impl Script {
    pub async fn start(steps: impl IntoIterator<Item = Step>) -> Self {
        let progress = Arc::new(Mutex::new(Progress { steps: steps.into_iter().collect(), ..Progress::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(progress.clone())).into_future());
        Self { endpoint, progress }
    }

    pub fn provider(&self) -> Aws {
        Aws::default().with_endpoint(&self.endpoint)
    }

    /// A provider that does not wait for EC2 to catch up.
    pub fn impatient_provider(&self) -> Aws {
        self.provider().with_patience(Duration::ZERO)
    }

    pub fn request(&self, index: usize) -> Request {
        self.progress.lock().requests[index].clone()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let Progress { steps, requests, surprises } = &*self.progress.lock();
        let actions: Vec<_> = requests.iter().map(|request| request.form["Action"].as_str()).collect();
        if std::thread::panicking() {
            return eprintln!("requests: {actions:?}; not scripted: {surprises:?}");
        }
        let missed: Vec<_> = steps.iter().filter(|step| !step.was_given).map(|step| step.action).collect();
        assert!(missed.is_empty() && surprises.is_empty(), "never came: {missed:?}; not scripted: {surprises:?}");
        for action in actions {
            assert!(action == ASSUME_ROLE || policy_allows(action), "iam-policy.json lacks {action}");
        }
    }
}

async fn answer(
    State(progress): State<Arc<Mutex<Progress>>>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let mut progress = progress.lock();
    let form: BTreeMap<_, _> = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    let action = form["Action"].clone();
    progress.requests.push(Request { form, headers });
    let Some(step) = progress.steps.pop_front_if(|step| step.action == action) else {
        progress.surprises.push(action);
        return (StatusCode::BAD_REQUEST, String::new());
    };
    if step.repeats {
        progress.steps.push_front(Step { was_given: true, ..step.clone() });
    }
    match step.reply {
        Some((status, body)) => (StatusCode::from_u16(status).unwrap(), body),
        // This ends the connection's task, without the message of a panic.
        None => std::panic::resume_unwind(Box::new(())),
    }
}
