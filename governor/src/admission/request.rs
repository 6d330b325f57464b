//! A request as admission sees it, and which targets may serve it at all.

use std::sync::Arc;

use super::{Amounts, Cost, Demand, Scale};
use crate::kinds::Counting;
use crate::ledger::{Holder, Ledger, Stake, Step, Want};
use crate::policy::{Caller, Class, Level, Profile, Scope, Stage, Target};
use crate::spec::Capability;
use crate::{Limiter, Policy, Span, Time};

#[derive(Clone, Debug)]
pub struct Request {
    pub caller: Arc<Caller>,
    /// A hash of the end user's name.
    pub user: u64,
    pub class: Arc<Class>,
    pub profile: Arc<Profile>,
    pub demand: Demand,
    pub arrived: Time,
    pub deadline: Time,
    /// Who will answer for it in flight.
    pub holder: Holder,
    user_scope: Option<Arc<Scope>>,
}

/// A request's costs on one target.
pub(super) struct Costs {
    plain: Cost,
    provider: Cost,
}

impl Request {
    pub fn new(
        caller: Arc<Caller>,
        user: u64,
        class: Arc<Class>,
        profile: Arc<Profile>,
        demand: Demand,
        arrived: Time,
    ) -> Request {
        let user_scope = caller.end_users.as_ref().map(|users| users.template.instance(&format!("{user:x}")));
        let deadline = arrived + class.max_wait;
        Request { caller, user, class, profile, demand, arrived, deadline, holder: 0, user_scope }
    }

    /// The same request under the same policy with other overrides, if its caller still exists there.
    pub fn under(&self, policy: &Policy) -> Option<Request> {
        let (caller, class) = (policy.caller(&self.caller.key)?.clone(), policy.class(&self.class.name)?.clone());
        let profile = policy.profiles.get(&self.profile.name)?;
        let request = Request::new(caller, self.user, class, profile, self.demand.clone(), self.arrived);
        Some(Request { deadline: self.deadline, holder: self.holder, ..request })
    }

    /// The scopes that it passes wherever it goes, in the order in which they are taken.
    pub fn own_scopes(&self) -> impl Iterator<Item = &Arc<Scope>> {
        self.caller.scopes.iter().chain(&self.user_scope).chain([&self.class.scope]).chain(&self.profile.scope)
    }

    /// The scopes whose records it passes on the way to `target`. The account comes last.
    pub fn scopes<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Arc<Scope>> {
        let provider = [&target.scope, &target.model.account.scope].into_iter().filter(|_| !self.demand.count_only);
        self.own_scopes().filter(|scope| scope.has_record()).chain(provider)
    }

    pub fn target(&self, index: u32) -> Option<&Target> {
        self.profile.targets.get(index as usize)
    }

    /// How long its stream may run on `target`.
    pub fn max_stream_duration(&self, target: &Target) -> Option<Span> {
        let scopes = self.own_scopes().chain([&target.scope, &target.model.account.scope]);
        scopes.filter_map(|scope| scope.max_stream_duration()).min()
    }

    pub fn stake(&self, scope: &Scope) -> Stake {
        Stake::new(scope, &self.caller, &self.class)
    }

    pub(super) fn costs(&self, target: &Target) -> Costs {
        let cost = |scale: Scale| scale.cost(&self.demand, target);
        let provider = cost(Scale::provider(target));
        let is_plain = target.model.counting == Counting::PLAIN;
        Costs { plain: if is_plain { provider } else { cost(Scale::plain(target)) }, provider }
    }

    pub(super) fn want<'a>(&self, scope: &Scope, target: &'a Target, costs: &'a Costs, line: Option<u64>) -> Want<'a> {
        let account = &target.model.account;
        Want {
            cost: if scope.level.is_provider() { &costs.provider } else { &costs.plain },
            stake: self.stake(scope),
            arrived: self.arrived,
            duration: self.demand.duration,
            line,
            ahead: Amounts::default(),
            keys: if scope.level == Level::Account { &account.keys } else { &[] },
        }
    }

    /// Whether the charges in `ledger` alone have used up one of its limits on `target`.
    pub fn is_shut_out(&self, ledger: &mut impl Ledger, target: &Target, now: Time) -> bool {
        let costs = self.costs(target);
        self.scopes(target).any(|scope| {
            let want = self.want(scope, target, &costs, None);
            ledger.apply(&scope.key, |record| Step::Keep(record.is_used_up(scope, &want, now)))
        })
    }

    /// Whether its class accepts what `target` would change.
    pub fn accepts(&self, target: &Target) -> bool {
        let is_meant = target.stage != Stage::Rollout || self.demand.moved;
        is_meant && target.changes.iter().all(|change| self.class.accepts.contains(change))
    }

    /// Why the target at `index` cannot serve it, whatever the counts say.
    pub(super) fn unfit(&self, index: u32, target: &Target) -> Option<Limiter> {
        let (demand, model) = (&self.demand, &target.model);
        let needs = [
            (demand.needs.tools, Capability::Tools),
            (demand.needs.structured_output, Capability::StructuredOutput),
            (demand.needs.vision, Capability::Vision),
            (demand.needs.audio, Capability::Audio),
        ];
        let lacks = |has: &Vec<Capability>| needs.iter().any(|(needed, it)| *needed && !has.contains(it));
        // A fallback or rollout must be seen to fit; a usual target is ruled out only by what is certain.
        let input = demand.input(target);
        let with_output = || input.tokens.saturating_add(demand.output.capped(target).unwrap_or(0));
        let tokens = if target.stage == Stage::Usual { input.certain } else { with_output() };
        let overflows = |context: u64| demand.api.generates() && !demand.count_only && tokens > context;
        let counts_usd = || self.scopes(target).any(|scope| scope.counts_usd());
        Some(match () {
            () if !model.account.apis.contains(&demand.api) => Limiter::Api,
            () if !self.caller.tenant.allows(target) => Limiter::Region,
            () if demand.pinned.is_some_and(|tag| tag != model.account.tag) => Limiter::StoredState,
            () if model.capabilities.as_ref().is_some_and(lacks) => Limiter::Capability,
            () if target.price.is_none() && counts_usd() => Limiter::Price,
            () if model.context.is_some_and(overflows) => Limiter::Context,
            () if target.scope.paused || model.account.scope.paused => Limiter::Paused,
            () if demand.tried.contains(&index) => Limiter::Tried,
            () => return None,
        })
    }

    fn could_use(&self) -> impl Iterator<Item = &Target> {
        let indexed = (0..).zip(&self.profile.targets);
        indexed.filter(|(index, target)| self.accepts(target) && self.unfit(*index, target).is_none()).map(|it| it.1)
    }

    /// Whether any target is left that could serve it.
    pub fn has_target(&self) -> bool {
        self.could_use().next().is_some()
    }

    pub fn may_fall_back(&self) -> bool {
        let has_fallback = self.profile.targets.last().is_some_and(|target| target.stage == Stage::Fallback);
        has_fallback && self.could_use().any(|target| target.stage == Stage::Fallback)
    }
}
