from .agents.agent import Agent, AgentReport
from .agents.instructions import AgentContext, Instructions
from .agents.limits import Context, Limits
from .agents.memory.long_term import Memory
from .agents.strategies.planning import PlanAndExecute
from .agents.strategies.teams import Pipeline, Review, Supervisor
from .app import Handrail
from .calls.limits.config import Breaker, SharedLimit
from .client.batch import Batch, BatchProgress, BatchResult
from .client.deliveries import Delivery, Notice
from .client.event_stream import StreamEvent
from .client.feedback import Feedback, RatedRun
from .client.keys import Key
from .client.records import Cancellation, Event, MemoryEntry, Note, Outcome, Pruned, RunDetails, RunSummary, Step, Usage
from .client.request import Request
from .client.run import Run
from .client.session import Session, Turn
from .client.stats import ServiceLevels, Stats, ToolHealth
from .client.workflow import Workflow
from .connection import Client
from .core.errors import (
    ContextOverflow,
    DatabaseUnavailable,
    DefinitionError,
    HandrailError,
    InvalidInput,
    InvalidOutput,
    InvalidResult,
    LimitExceeded,
    ModelError,
    NotAllowed,
    NotFound,
    NotInRun,
    Rejected,
    RequestChanged,
    RequestClosed,
    RunCancelled,
    RunConflict,
    RunFailed,
    SchemaMismatch,
    StepFailed,
    StepTimeout,
    TimeoutAfterWrite,
    ToolError,
    Unavailable,
    UnknownWorkflow,
    WorkflowError,
    WrongState,
)
from .core.principal import ALL_TENANTS, Principal
from .engine.log_context import JsonLogFormatter
from .engine.runtime.primitives import now, patched, receive, set_state, sleep, uuid
from .evaluation.cases import Case, Check, read_cases, write_cases
from .evaluation.recording import arecord_cases, record_cases
from .evaluation.runner import aevaluate, evaluate
from .evaluation.variants import Variant
from .models.embeddings.embedder import Embedder, Embeddings
from .models.model import Model
from .observability.evaluation_reports import Report
from .statemachine.states import State
from .tools.approval import Approval
from .tools.context import ToolContext
from .tools.questions import ask
from .tools.saga import saga
from .tools.tool import Tool

__all__ = [
    "ALL_TENANTS",
    "Agent",
    "AgentContext",
    "AgentReport",
    "Approval",
    "Batch",
    "BatchProgress",
    "BatchResult",
    "Breaker",
    "Cancellation",
    "Case",
    "Check",
    "Client",
    "Context",
    "ContextOverflow",
    "DatabaseUnavailable",
    "DefinitionError",
    "Delivery",
    "Embedder",
    "Embeddings",
    "Event",
    "Feedback",
    "Handrail",
    "HandrailError",
    "Instructions",
    "InvalidInput",
    "InvalidOutput",
    "InvalidResult",
    "JsonLogFormatter",
    "Key",
    "LimitExceeded",
    "Limits",
    "Memory",
    "MemoryEntry",
    "Model",
    "ModelError",
    "NotAllowed",
    "NotFound",
    "NotInRun",
    "Note",
    "Notice",
    "Outcome",
    "Pipeline",
    "PlanAndExecute",
    "Principal",
    "Pruned",
    "RatedRun",
    "Rejected",
    "Report",
    "Request",
    "RequestChanged",
    "RequestClosed",
    "Review",
    "Run",
    "RunCancelled",
    "RunConflict",
    "RunDetails",
    "RunFailed",
    "RunSummary",
    "SchemaMismatch",
    "ServiceLevels",
    "Session",
    "SharedLimit",
    "State",
    "Stats",
    "Step",
    "StepFailed",
    "StepTimeout",
    "StreamEvent",
    "Supervisor",
    "TimeoutAfterWrite",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolHealth",
    "Turn",
    "Unavailable",
    "UnknownWorkflow",
    "Usage",
    "Variant",
    "Workflow",
    "WorkflowError",
    "WrongState",
    "aevaluate",
    "arecord_cases",
    "ask",
    "evaluate",
    "now",
    "patched",
    "read_cases",
    "receive",
    "record_cases",
    "saga",
    "set_state",
    "sleep",
    "uuid",
    "write_cases",
]
