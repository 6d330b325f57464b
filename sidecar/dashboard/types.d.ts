// The admin API's replies, as far as the dashboard reads them. See ../src/admin/openapi.yaml.

type Role = "operator" | "viewer" | "partner";
type Child = Node | string | false | null | undefined;
type Query = Record<string, string | string[] | undefined>;

interface Status {
  now: number;
  actor: { role: Role; name: string; tenant: string | null };
  shadow: boolean;
  sidecar: { standbys: number; store: string; store_error: string | null } | null;
  proxies: { silent: boolean; policy: string }[];
  scopes: ScopeStatus[];
  queues: Queue[];
  rollouts: Rollout[];
}

interface ScopeStatus {
  key: string;
  level: string;
  paused: boolean;
  contended: boolean;
  cooldown: { cause: string; since: number; until: number } | null;
  benched_keys: { name: string; until: number }[];
  limits: Limit[];
}

interface Limit {
  name: string;
  meter: string;
  window_ms: number;
  configured: number | null;
  limit: number;
  used: number;
  held: number;
}

interface Queue {
  tenant: string;
  class: string;
  profile: string;
  waiting: number;
  longest_wait_ms: number;
}

interface Rollout {
  profile: string;
  to: string;
  state: "running" | "paused" | "rolled_back" | "complete";
  part: number;
  goal: number;
  reason: string | null;
  changed_at: number;
}

interface Stretch<Row> {
  from: number;
  to: number;
  step_ms: number;
  rows: Row[];
}

type Label = "tenant" | "team" | "key_id" | "class" | "profile" | "decision" | "standing";
type TargetLabel = "provider" | "account" | "model" | "limiter" | "scope" | "cause";
type Labels = Record<Label | TargetLabel, string | null>;

interface Usage extends Labels {
  time: number;
  last_at: number;
  requests: number;
  decisions: Record<string, number>;
  provider_rate_limited: number;
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  exempt_tokens: number;
  nano_usd: number;
  judged_input_tokens: number;
  input_error_tokens: number;
  estimated_input_tokens: number;
  estimated_output_tokens: number;
  wait_ms: number;
  retry_afters: number;
  retry_after_ms: number;
}

interface Pressure {
  time: number;
  scope: string;
  limit: string | null;
  active_ms: number;
  contended_ms: number;
  cooling_ms: number;
  mean_use: number;
  peak_use: number;
  mean_stranded: number;
  stranded_part: number;
}

interface Refusal {
  at: number;
  trace_id: string;
  message: string;
  labels: Labels;
  retry_after: number | null;
  waited: number;
  estimated_input_tokens: number;
  estimated_output_tokens: number;
  fallback_allowed: boolean;
}

interface Scope {
  key: string;
  origin: "policy" | "api" | "gone";
  paused_by: "operator" | "partner" | null;
  limits: Record<string, unknown>;
  changed_limits: string[];
  secrets: number | null;
}

interface AccessToken {
  name: string;
  role: Role;
  tenant: string | null;
  created_at: number;
}

interface AuditEntry {
  id: number;
  at: number;
  actor: string;
  action: string;
  subject: string;
  detail: Record<string, unknown>;
}

/** One page of the dashboard. It is built once, and then updated in place. */
interface View {
  cards: Child[];
  /** Fetches and shows the history. */
  load(range: Query, status: Status): Promise<void>;
  /** Shows the present, which is fetched more often. */
  show?(status: Status): void;
}

interface Column<Row> {
  title: string;
  /** What the rows are sorted and filtered by. A number is aligned to the right. */
  value?: (row: Row) => string | number | null;
  format?: (value: number) => string;
  cell?: (row: Row) => Child | Child[];
  hint?: string;
  wide?: boolean;
}

interface Series {
  label: string;
  /** The name of a CSS variable. */
  color: string;
  /** By the start of a step. */
  points: Map<number, number>;
}
