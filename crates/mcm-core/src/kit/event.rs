//! What a decision wants people to hear of.

/// The content of an Event.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Whether something is wrong.
    pub is_warning: bool,
    /// What happened, as one word.
    pub reason: &'static str,
    /// What happened, as a sentence.
    pub message: String,
}

impl Event {
    /// Something is wrong.
    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, reason, message }
    }

    /// Something went as it should.
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, reason, message }
    }
}
