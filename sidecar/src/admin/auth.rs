//! Who is calling, and what they may do.
//!
//! | Role | Token | May |
//! |---|---|---|
//! | operator | the admin token | everything |
//! | viewer | made through the API | read everything but the list of tokens |
//! | partner | made through the API | read one tenant, and manage the teams and keys in it |

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use serde::{Deserialize, Serialize};

use super::problem::Problem;
use super::{Admin, tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Operator,
    Viewer,
    Partner,
}

/// What an operation asks of its caller.
#[derive(Clone, Copy)]
pub enum Access {
    /// The handler narrows its answer to [`Actor::tenant`].
    Read,
    Inspect,
    /// The handler keeps a partner inside [`Actor::tenant`].
    Manage,
    Operate,
}

impl Access {
    pub fn roles(self) -> &'static [Role] {
        match self {
            Access::Read => &[Role::Operator, Role::Viewer, Role::Partner],
            Access::Inspect => &[Role::Operator, Role::Viewer],
            Access::Manage => &[Role::Operator, Role::Partner],
            Access::Operate => &[Role::Operator],
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Actor {
    pub role: Role,
    /// As in the audit log: `operator`, or `token/NAME`.
    pub name: String,
    /// A partner's.
    pub tenant: Option<String>,
}

impl Actor {
    pub fn is_partner(&self) -> bool {
        self.tenant.is_some()
    }

    pub fn sees_tenant(&self, tenant: &str) -> bool {
        self.tenant.as_ref().is_none_or(|own| own == tenant)
    }

    pub fn sees(&self, scope: &str) -> bool {
        !self.is_partner() || tenant_of(scope) == self.tenant.as_deref()
    }

    /// A partner gets the same answer whether or not the scope exists.
    pub fn check_manages(&self, scope: &str) -> Result<(), Problem> {
        match self.sees(scope) && (scope.starts_with("team/") || scope.starts_with("key/")) || !self.is_partner() {
            true => Ok(()),
            false => Err(Problem::forbidden("a partner manages only the teams and keys of its own tenant")),
        }
    }
}

/// The tenant that a scope is, or lies in.
pub fn tenant_of(scope: &str) -> Option<&str> {
    let mut parts = scope.split('/');
    parts.next().filter(|level| ["tenant", "team", "key", "user"].contains(level)).and_then(|_| parts.next())
}

/// Runs before the body is read, and hands the [`Actor`] on as an extension.
pub async fn guard(
    State((admin, access)): State<(Admin, Access)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let unknown = || Problem::new(StatusCode::UNAUTHORIZED, "send a valid token as `authorization: Bearer TOKEN`");
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, presented) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(unknown)?;
    let actor = match admin.token.matches(presented.as_bytes()) {
        true => Actor { role: Role::Operator, name: "operator".into(), tenant: None },
        false => tokens::holder(&*admin.handle.settings()?, presented).ok_or_else(unknown)?,
    };
    if !access.roles().contains(&actor.role) {
        return Err(Problem::forbidden("this token may not do that"));
    }
    request.extensions_mut().insert(actor);
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partner_is_kept_inside_its_tenant() {
        let partner = Actor { role: Role::Partner, name: "token/p".into(), tenant: Some("shop".into()) };
        for scope in ["team/shop/web", "key/shop/k", "key/shop/web/k"] {
            assert!(partner.check_manages(scope).is_ok(), "{scope}");
        }
        assert!(partner.sees("tenant/shop") && partner.check_manages("tenant/shop").is_err());
        for scope in ["team/shop2/web", "key/other/shop", "account/shop/a", "profile/shop", "organization", ""] {
            assert!(!partner.sees(scope) && partner.check_manages(scope).is_err(), "{scope}");
        }
    }
}
