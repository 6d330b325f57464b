//! Classes of requests: who goes first, and who can wait.

use std::sync::Arc;

use super::{Build, Level, Party, Scope, named, total_share};
use crate::Span;
use crate::spec::{Change, ClassSpec, PolicyError};

pub(super) const DEFAULT_CLASS: &str = "interactive";

const BUILT_IN: [(&str, u8, Span); 5] = [
    (DEFAULT_CLASS, 1, Span(300)),
    ("agent", 2, Span::MINUTE),
    ("batch", 3, Span::minutes(20)),
    ("evaluation", 4, Span::minutes(20)),
    ("background", 5, Span::minutes(20)),
];

#[derive(Debug)]
pub struct Class {
    pub name: Arc<str>,
    /// 1 goes first.
    pub priority: u8,
    pub max_wait: Span,
    pub accepts: Vec<Change>,
    pub max_queued: u64,
    pub max_queued_bytes: u64,
    pub party: Party,
    pub scope: Arc<Scope>,
}

impl Build<'_> {
    pub(super) fn classes(&mut self) -> Result<Vec<Arc<Class>>, PolicyError> {
        let written = &self.spec.classes;
        total_share(&["classes"], written.values().map(|class| class.share))?;
        let built_in = |name: &str| BUILT_IN.into_iter().find(|(known, ..)| *known == name);
        let own = written.keys().map(String::as_str).filter(|name| built_in(name).is_none());
        let unwritten = ClassSpec::default();
        let mut classes = Vec::new();
        for name in BUILT_IN.map(|(name, ..)| name).into_iter().chain(own) {
            let path = ["classes", name];
            named(&path)?;
            let spec = written.get(name).unwrap_or(&unwritten);
            let priority = match spec.priority {
                Some(priority) => u8::try_from(priority.0).ok(),
                None => built_in(name).map(|(_, priority, _)| priority),
            };
            let max_wait = spec.max_wait.map(|wait| wait.0).or(built_in(name).map(|(.., wait)| wait));
            let (Some(priority), Some(max_wait)) = (priority, max_wait) else {
                return Err(PolicyError::at(&path, "give it a `priority` from 1 to 255 and a `max_wait`"));
            };
            let scope = self.scope(Level::Class, &[name], &spec.limits, spec.ramp.as_ref())?;
            classes.push(Arc::new(Class {
                name: name.into(),
                priority,
                max_wait,
                accepts: spec.accepts.clone(),
                max_queued: spec.queue.max_requests.map_or(2_000, |count| count.0),
                max_queued_bytes: spec.queue.max_bytes.map_or(256 << 20, |bytes| bytes.0),
                party: Party::new(&scope.key, spec.share, None),
                scope: self.register(scope),
            }));
        }
        Ok(classes)
    }
}
