//! What release 0.1.0 made public and the project no longer uses. It holds no rule, and only converts.
//!
//! A renamed enum or tuple struct is a re-export, since an alias would break `use Old::*` and `Old(..)`.

#![expect(missing_docs, reason = "each item is described under its present name")]
#![allow(deprecated, reason = "these are the deprecated names")]

pub mod fleet;
pub mod machine;
#[cfg(test)]
mod tests;
pub mod unreadable;

#[deprecated = "use kit::Event"]
pub type Notice = crate::kit::Event;

pub mod sight {
    #[deprecated = "use kit::Connectivity"]
    pub type Sight = crate::kit::Connectivity;
}

pub mod validate {
    pub use crate::model::validate::{Invalid, is_label_value, is_object_name, machine_spec};
}

pub mod forecast {
    #[deprecated = "use Snapshot"]
    pub type Seen<'a> = crate::forecast::Snapshot<'a>;
}

pub mod view {
    #[deprecated = "use Pdb"]
    pub type Budget = crate::view::Pdb;
}

pub mod text {
    #[deprecated = "use rfc3339"]
    pub fn clock(time: jiff::Timestamp) -> String {
        crate::text::rfc3339(time)
    }

    #[deprecated = "use go_duration"]
    pub fn span(length: std::time::Duration) -> mcm_api::GoDuration {
        crate::text::go_duration(length)
    }
}

pub mod time {
    pub use crate::kit::Requeue as Wake;

    #[deprecated = "use to_seconds"]
    pub fn whole(time: jiff::Timestamp) -> jiff::Timestamp {
        crate::time::to_seconds(time)
    }
}

impl crate::orphans::Orphan {
    #[deprecated = "use event"]
    pub fn notice(&self) -> Notice {
        self.event()
    }
}
