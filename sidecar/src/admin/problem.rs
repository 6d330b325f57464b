//! Errors, and readers of requests that fail with them. Every error is `{"error": {"message": "…"}}`.

use std::fmt::Display;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Error;

pub type Reply = Result<Json<Value>, Problem>;

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Display) -> Problem {
        Problem { status, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Display) -> Problem {
        Problem::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl Display) -> Problem {
        Problem::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl Display) -> Problem {
        Problem::new(StatusCode::CONFLICT, message)
    }

    pub fn internal(message: impl Display) -> Problem {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        let message = match error {
            Error::Policy(error) => return Problem::invalid(error),
            Error::Inactive => "this sidecar is on standby or still starting: ask the active one",
            // The reason can name the store's address, which is not for partners.
            Error::Store(error) => {
                tracing::warn!("cannot read the history: {error}");
                "the store cannot be read at present: see the sidecar's log"
            }
        };
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({"error": {"message": self.message}}))).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A JSON body.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        match Json::from_request(request, state).await {
            Ok(Json(body)) => Ok(Body(body)),
            Err(error) if error.status() == StatusCode::UNPROCESSABLE_ENTITY => {
                Err(Problem::invalid(error.body_text()))
            }
            Err(error) => Err(Problem::new(error.status(), error.body_text())),
        }
    }
}

/// A query string. A handler takes the parameters that it knows, and [`Params::finish`] refuses the rest, so that a
/// misspelt filter cannot pass for no filter.
pub struct Params(Vec<(String, String)>);

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri).map(|Query(pairs)| Params(pairs)).map_err(Problem::invalid)
    }
}

impl Params {
    pub fn take_all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(key, _)| key == name).map(|(_, value)| value).collect()
    }

    pub fn take<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        let parsed = self.take_all(name).last().map(|text| parse(text)).transpose();
        parsed.map_err(|error| Problem::invalid(format!("`{name}`: {error}")))
    }

    pub fn finish(self) -> Result<(), Problem> {
        self.0.first().map_or(Ok(()), |(name, _)| Err(Problem::invalid(format!("unknown parameter `{name}`"))))
    }
}

/// Reads a word as its type would read a JSON string.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.into())
}
