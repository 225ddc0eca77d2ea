"""Keeps a plan's periodic task in step with its definition."""

import json
from datetime import timedelta

from django.utils import timezone
from django_celery_beat.models import IntervalSchedule

from executions.models import Plan, Schedule

# Beat calls it itself.
_TASK = "executions.scheduling.firing.schedules_fire"
# A single time that has passed while it was being saved still fires.
_GRACE = timedelta(minutes=1)


def schedule_sync(plan: Plan) -> None:
    """A schedule that has not changed keeps its next firing, even an overdue one."""
    # Not first(), as Oracle cannot lock with a limit.
    timetable, stored = plan.timetable(), next(iter(Schedule.objects.select_for_update().filter(plan=plan)), None)
    if timetable is None:
        if stored:
            stored.delete()
        return
    setting = json.dumps({"cron": timetable.cron.text, "time_zone": str(timetable.zone), "start": str(timetable.start)})
    if stored and (stored.kwargs, stored.enabled) == (setting, plan.enabled):
        return
    schedule = stored or Schedule(plan=plan, project=plan.project, name=f"plan {plan.pk}", task=_TASK)
    if schedule.kwargs != setting:
        schedule.kwargs, schedule.scheduled_by = setting, ""
    # Beat's table demands one of its own kinds of schedule. Our entry does not read it.
    placeholder = {"every": 1, "period": IntervalSchedule.MINUTES}
    schedule.interval = IntervalSchedule.objects.filter(**placeholder).first() or IntervalSchedule.objects.create(
        **placeholder
    )
    after = timezone.now() - (_GRACE if plan.schedule_at else timedelta())
    schedule.enabled, schedule.description = plan.enabled, timetable.description
    schedule.next_fire_at = timetable.next_after(max(after, schedule.last_fired_for or after)) if plan.enabled else None
    schedule.save()
