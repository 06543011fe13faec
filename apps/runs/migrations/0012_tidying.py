import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('runs', '0011_sweeps'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name='job',
            name='archived',
            field=models.DateTimeField(help_text='When it was archived, if it is.', null=True),
        ),
        migrations.AddField(
            model_name='job',
            name='binned',
            field=models.DateTimeField(help_text='When it was put in the bin, if it is there.', null=True),
        ),
        migrations.AddField(
            model_name='job',
            name='binned_by',
            field=models.ForeignKey(db_index=False, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL),
        ),
        migrations.AddField(
            model_name='run',
            name='archived',
            field=models.DateTimeField(help_text='When it was archived, if it is.', null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='binned',
            field=models.DateTimeField(help_text='When it was put in the bin, if it is there.', null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='binned_by',
            field=models.ForeignKey(db_index=False, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL),
        ),
        migrations.AddField(
            model_name='run',
            name='labels',
            field=models.JSONField(db_default=[], default=list, help_text='A list of text.'),
        ),
        migrations.AddField(
            model_name='run',
            name='notes',
            field=models.TextField(blank=True, db_default='', default=''),
        ),
        migrations.AddField(
            model_name='run',
            name='project',
            field=models.CharField(blank=True, db_default='', default='', help_text='Empty if it is in none.'),
        ),
        migrations.AlterField(
            model_name='run',
            name='parent_step',
            field=models.PositiveIntegerField(help_text='It stays if the parent is deleted for good.', null=True),
        ),
    ]
