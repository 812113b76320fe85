//! What release 0.1.0 made public and the project no longer uses. It holds no rule, and only converts.

pub mod machine;
