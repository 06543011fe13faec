import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0002_job'),
    ]

    operations = [
        migrations.AddField(
            model_name='attempt',
            name='clocked_step',
            field=models.PositiveIntegerField(help_text='The last step whose time is stored.', null=True),
        ),
        migrations.AddField(
            model_name='attempt',
            name='first_time',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name='attempt',
            name='last_time',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name='attempt',
            name='metric_batches',
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name='attempt',
            name='ready_time',
            field=models.DateTimeField(help_text='When its engines were up.', null=True),
        ),
        migrations.AddField(
            model_name='attempt',
            name='rollout_seconds',
            field=models.FloatField(default=0, help_text='Spent sampling or evaluating.'),
        ),
        migrations.AddField(
            model_name='run',
            name='pins',
            field=models.JSONField(default=list, help_text='The tags of its pinned charts. With none, the usual ones.'),
        ),
        migrations.AddField(
            model_name='run',
            name='rates',
            field=models.JSONField(default=dict, help_text='What an hour of rollout, training and grading costs.'),
        ),
        migrations.CreateModel(
            name='SamplerReport',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('time', models.DateTimeField()),
                ('step', models.PositiveIntegerField()),
                ('sources', models.JSONField()),
                ('oldest', models.JSONField()),
                ('run', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='sampler_reports', to='runs.run')),
            ],
        ),
    ]
