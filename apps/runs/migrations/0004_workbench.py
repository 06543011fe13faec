import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0003_board'),
    ]

    operations = [
        migrations.AddField(
            model_name='attempt',
            name='rollback_to',
            field=models.PositiveIntegerField(help_text='The step that it was told to start from, if any.', null=True),
        ),
        migrations.AddField(
            model_name='checkpoint',
            name='pinned',
            field=models.BooleanField(default=False, help_text='Retention leaves it alone.'),
        ),
        migrations.AddField(
            model_name='job',
            name='holds_machine',
            field=models.BooleanField(default=False, help_text='True from its launch until its processes are gone.'),
        ),
        migrations.AddField(
            model_name='job',
            name='is_launched',
            field=models.BooleanField(default=False, help_text="It has a process of its own, and not Celery's."),
        ),
        migrations.AddField(
            model_name='job',
            name='phase',
            field=models.CharField(blank=True),
        ),
        migrations.AddField(
            model_name='revision',
            name='rollback_to',
            field=models.PositiveIntegerField(help_text='The step that it took the run back to, if it did.', null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='rollback_to',
            field=models.PositiveIntegerField(help_text='Set until an attempt has started from that step.', null=True),
        ),
        migrations.AlterField(
            model_name='job',
            name='run',
            field=models.ForeignKey(help_text='Null for a trial.', null=True, on_delete=django.db.models.deletion.CASCADE, related_name='jobs', to='runs.run'),
        ),
        migrations.AlterField(
            model_name='job',
            name='status',
            field=models.CharField(choices=[('queued', 'Queued'), ('running', 'Running'), ('finished', 'Finished'), ('failed', 'Failed'), ('cancelled', 'Cancelled')], default='running'),
        ),
        migrations.CreateModel(
            name='Fault',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('source', models.CharField()),
                ('place', models.CharField()),
                ('cause', models.TextField()),
                ('traceback', models.TextField(blank=True)),
                ('count', models.BigIntegerField(default=0)),
                ('step', models.PositiveIntegerField(help_text='The last at which it happened.')),
                ('run', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='faults', to='runs.run')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('run', 'source', 'place'), name='one_fault_per_place')],
            },
        ),
    ]
